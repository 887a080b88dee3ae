"""The records of finished jobs that a merge brings along: those with a store's key or result, and awaited ones.

They travel as one more file, and become a rotated history file of the destination.
"""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from itertools import chain
from tempfile import TemporaryFile

from jobqueue.classad.payload import RESULT
from jobqueue.errors import UnreadableError
from jobqueue.history_format.records import Block, Record, Warn, blocks, records_in, with_banner
from jobqueue.history_format.table import HistoryTable
from jobqueue.log import keys
from jobqueue.log.file import BLOCK_BYTES, LogFile
from jobqueue.model.dependencies import awaited
from jobqueue.spool import provenance
from jobqueue.store.indexes import SUBMIT_KEY
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import Entry
from jobqueue_replay.history_search.query import Query
from jobqueue_tools.transfer.merging.units import Wanted

PATH = "history.merged"  # in the copy
_MARKS = [b"\n%s = " % name.encode() for name in (SUBMIT_KEY, RESULT)]
_CLUSTER = re.compile(rb"(?m)^(?:(\*\*\* )|(?=C))ClusterId = (\d+)")


def with_finished(
    part: SpoolImage, files: list[LogFile], wanted: Wanted, held: ExitStack
) -> tuple[SpoolImage, set[int]]:
    """``part`` has the clusters that move. Also returns the clusters of the records."""
    clusters, copy = set[int](), held.enter_context(TemporaryFile())  # noqa: SIM115
    for record in _records(files, part, wanted):
        clusters.add(keys.cluster_number(record.key))
        copy.write(with_banner(record))
    if not clusters:
        return part, clusters
    condor, size, now = part.manifest.origin.log, copy.tell(), time.time()
    entry = Entry(path=PATH, kind="file", size=size, modified=now, mode=0o644, owner=condor.owner, group=condor.group)
    copy.seek(0)
    manifest = part.manifest.model_copy(update={"entries": [*part.manifest.entries, entry]})
    contents = chain(part.contents, [(entry, iter(lambda: copy.read(BLOCK_BYTES), b""))])
    return replace(part, manifest=manifest, contents=contents), clusters


def _records(files: list[LogFile], part: SpoolImage, wanted: Wanted) -> Iterator[Record]:
    moving = keys.cluster_numbers(part.state.cluster_keys())
    parents = {parent for _, parent in awaited(part.state)}
    conditions = Query(wanted.names, [] if wanted.constraint is None else [wanted.constraint]).conditions()
    for block in _blocks_of(files, part.warnings.append):
        if not (parents or any(mark in block.data for mark in _MARKS)):
            continue
        found = records_in(block, part.warnings.append)
        chosen = set(reduce(HistoryTable.where, conditions, HistoryTable(found, with_secrets=False)).keys)
        for record in found:
            cluster, is_marked = keys.cluster_number(record.key), any(mark in record.text for mark in _MARKS)
            if cluster in parents or (is_marked and (cluster in moving or record.key in chosen)):
                yield record


def _blocks_of(files: list[LogFile], warn: Warn) -> Iterator[Block]:
    for file in files:
        try:
            yield from blocks(file, forwards=True)
        except UnreadableError as error:
            warn(f"any keys and results in a history file stay behind: {error}")


def renumbered(content: Iterable[bytes], numbers: Mapping[int, int]) -> Iterator[bytes]:
    def moved(found: re.Match[bytes]) -> bytes:
        line = b"ClusterId = %d" % numbers[int(found[2])]
        return found[1] + line if found[1] else b"%s\n%s = %s" % (line, provenance.FORMER_CLUSTER.encode(), found[2])

    rest = b""
    for piece in content:
        lines, newline, rest = (rest + piece).rpartition(b"\n")
        yield _CLUSTER.sub(moved, lines + newline)
