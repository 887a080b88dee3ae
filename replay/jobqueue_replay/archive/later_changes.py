"""What is known of a queue after the moment that is restored: the ids given out since, and the work that was done."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from math import inf

from jobqueue.classad.types import Name, Value
from jobqueue.classad.values import UNDEFINED
from jobqueue.errors import UnreadableError
from jobqueue.history_format.records import Record, blocks, records_in, with_banner
from jobqueue.history_format.table import HistoryTable
from jobqueue.log import keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.keys import Key
from jobqueue.log.position import Position
from jobqueue.model import cluster_counter, codes, kinds, lifecycle, review
from jobqueue.model.factories import factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.history_file import departures, departures_in
from jobqueue.spool.layout import Spool
from jobqueue.store.indexes import SUBMIT_KEY
from jobqueue.text import some_of, to_text
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.manifest import Manifest
from jobqueue_replay.salvage.reader import Salvage

# Lines are taken as they come, committed or not and whatever damage lies between: too much caution costs only a hold.
_ISSUED = records.pattern(rb"\n(?:<set> 0\.0 NextClusterNum (\d{1,9})(?=\n)|<new> 0(\d{1,9})\.-1 )")
_ENDED = records.pattern(rb"\n(?:<destroy> (\S++)|<set> (\S++) JobStatus [34])(?=\n)")
_STARTED = records.pattern(rb"\n<set> (\S++) JobStatus 2(?=\n)")
_OF_AN_END = records.pattern(rb"\n<set> (\S++) (%s) (.++)(?=\n)" % "|".join(lifecycle.OF_AN_END).encode())
_GLOBAL_ID = re.compile(rb'GlobalJobId = ("[^\r\n]*")')
_MATERIALIZED = records.pattern(rb"\n<set> 0(\d{1,9})\.-1 JobMaterializeNextProcId (\d{1,9})(?=\n)")


def learn_from_last_log(manifest: Manifest, state: State, log: LogFile) -> None:
    """Across a gap in the history, only the end can tell."""
    latest = Salvage(log).read()
    left = unfinished(state) - unfinished(latest.state)
    if latest.damage:  # a job that damage hides is not known to have left
        left &= latest.destroyed | latest.state.all_keys()
    progress = {factory.cluster: factory.next_proc for factory in factories(latest.state)}
    advanced = (
        one.cluster for one in factories(state) if one.unfinished and progress.get(one.cluster) != one.next_proc
    )
    running, was_running = (set(kinds.with_process_here(JobTable(one)).keys) for one in (latest.state, state))
    submitted = map(latest.state.job, (key for key in unfinished(latest.state) if key not in state))
    manifest.submitted_since = manifest.submitted_since | {job.key.decode(): job.string("Owner") for job in submitted}
    _note(manifest, left, advanced, started=(running & unfinished(state)) - was_running)


def learn_from_history(manifest: Manifest, state: State, files: list[LogFile]) -> None:
    """A job may have finished between the copying of a log and that of its ``history``. This closes the files."""
    with ExitStack() as held:
        for file in map(held.enter_context, files):
            file.line_limit = inf
        finished = {name for file in files for block in file.blocks(0, file.size) for name in _GLOBAL_ID.findall(block)}
        table = JobTable(state) if finished else JobTable(State())
        table = table.kept(name in finished for name in table.raw("GlobalJobId")[0]).without_status(*codes.FINISHED)
        if not table:
            return
        by_name, left = {job.raw("GlobalJobId"): job for job in table}, set()
        lines = (line for file in files for block in file.blocks(0, file.size) for line in block.splitlines())
        for gone in departures_in(lines):
            if gone.global_id and (job := by_name.get(Value(gone.global_id))):
                # A job that was brought back has the record of its earlier leaving there.
                is_back = job.raw(review.WHY) or job.raw("ReleaseReason") or job.status == codes.HELD
                if not is_back or gone.time > (job.integer("EnteredCurrentStatus") or 0):
                    left.add(job.key)
        ended = HistoryTable(list(records_among(files if left else [], left.__contains__)), with_secrets=False)
        ends = {
            key: {name: value for name, value in zip(lifecycle.OF_AN_END, found, strict=True) if value != UNDEFINED}
            for key, global_id, *found in zip(ended.keys, *ended.raw("GlobalJobId", *lifecycle.OF_AN_END), strict=True)
            if global_id in by_name
        }
    _note_ends(manifest, ends)
    _note(manifest, left, ())


def records_among(files: list[LogFile], is_wanted: Callable[[Key], bool]) -> Iterator[Record]:
    """Oldest first, as far as they can be read."""
    for file in files:
        with suppress(UnreadableError):
            for block in blocks(file, forwards=True):
                yield from (record for record in records_in(block, lambda _: None) if is_wanted(record.key))


def bring_later_keys(image: SpoolImage, files: list[LogFile]) -> None:
    """Add the records of a store's jobs that came and finished after the copy, so that no retry runs them again.

    This closes the files.
    """
    first, mark = cluster_counter.stored(image.state), b"\n%s = " % SUBMIT_KEY.encode()
    with ExitStack() as held:
        later = records_among(list(map(held.enter_context, files)), lambda key: keys.cluster_number(key) >= first)
        found = [record for record in later if mark in record.text and record.key not in image.later_records]
    if found:
        image.later_records.update(record.key for record in found)
        image.add_history(b"".join(map(with_banner, found)))


def learn_from_spool(manifest: Manifest, state: State, spool: Spool) -> None:
    """Learn from the logs and ``history`` of another spool that may have had this queue."""
    for path in spool.log.parent.iterdir() if spool.log.parent.is_dir() else ():
        if path.name.startswith(spool.log.name):
            with suppress(UnreadableError), LogFile.open(path) as log:
                if log.is_of_queue(manifest.position):
                    manifest.last_generation = max(manifest.last_generation, log.generation)
                    learn_from_lines(manifest, state, lines_after(manifest.position, log))
    learn_from_history(manifest, state, spool.open_history("HISTORY"))


def learn_from_destination(manifest: Manifest, state: State, spool: Spool) -> list[str]:
    """Learn from the logs, ``history`` and sandboxes that are left at the destination. Returns warnings."""
    learn_from_spool(manifest, state, spool)
    files = spool.sandboxes() | spool.cluster_files() if spool.directory.is_dir() else {}
    first_unknown = cluster_counter.stored(state)
    later = {owner for owner in files.values() if owner not in state and keys.numbers(owner)[0] >= first_unknown}
    learn_from_ids(manifest, state, {*files.values(), *(gone.key for gone in departures(spool))})
    if not later:
        return []
    clusters = some_of(list(map(str, sorted(keys.cluster_numbers(later)))))
    return [
        f"{spool.directory} has files of clusters that came after this copy: {clusters}. Their jobs are not restored. "
        "Save the files that are wanted, before condor_preen deletes them"
    ]


def learn_from_ids(manifest: Manifest, state: State, seen: set[Key]) -> None:
    """These jobs have existed, so their ids have been given out, and their factories have made them."""
    manifest.next_cluster = max(manifest.next_cluster, first_cluster_after(seen))
    _note(manifest, set(), factories_that_made(state, seen))


def first_cluster_after(seen: set[Key]) -> int:
    return min(max(keys.cluster_numbers(seen), default=0) + 1, cluster_counter.HIGHEST)


def factories_that_made(state: State, seen: set[Key]) -> set[int]:
    """The factories that in this state have yet to make some of these jobs."""
    progress = {factory.cluster: factory.next_proc for factory in factories(state) if factory.unfinished}
    return {cluster for cluster, proc in map(keys.numbers, seen) if proc >= progress.get(cluster, proc + 1)}


def unfinished(state: State) -> set[Key]:
    table = JobTable(state)
    return set(table.without_status(*codes.FINISHED).keys)


def staying(state: State) -> set[Key]:
    """The jobs that a schedd's next start keeps: the unfinished, and those whose output waits for its owner."""
    completed = JobTable(state).with_status(codes.COMPLETED)
    return unfinished(state) | {job.key for job in completed if not lifecycle.may_leave(job)}


def lines_after(position: Position, log: LogFile) -> Iterator[bytes]:
    if log.generation >= position.generation:
        yield from log.blocks(position.offset if log.generation == position.generation else 0, log.size)


def learn_from_lines(manifest: Manifest, state: State, lines: Iterable[bytes]) -> None:
    waiting, left, advanced, started = unfinished(state), set(), set(), set()
    progress = {factory.cluster: factory.next_proc for factory in factories(state) if factory.unfinished}
    settings = defaultdict[Key, dict[Name, Value]](dict)
    for block in (b"\n" + block for block in lines):
        for key, name, value in _OF_AN_END.findall(block):
            if key in waiting:
                settings[key][name.decode()] = value
        issued = (int(counter) if counter else int(cluster) + 1 for counter, cluster in _ISSUED.findall(block))
        manifest.next_cluster = max(manifest.next_cluster, max(issued, default=0))
        left |= waiting.intersection(map(b"".join, _ENDED.findall(block)))
        started |= waiting.intersection(_STARTED.findall(block))
        made = ((int(cluster), int(proc)) for cluster, proc in _MATERIALIZED.findall(block))
        advanced |= {cluster for cluster, proc in made if proc > progress.get(cluster, proc)}
    _note_ends(manifest, {key: settings[key] for key in left if settings[key].get("JobStatus") in (b"3", b"4")})
    # A compaction repeats the status of a job that was running already.
    _note(manifest, left, advanced, started=started - set(kinds.with_process_here(JobTable(state, list(started))).keys))


def _note_ends(manifest: Manifest, ends: Mapping[Key, Mapping[Name, Value]]) -> None:
    texts = {key.decode(): {name: to_text(value) for name, value in end.items()} for key, end in ends.items()}
    manifest.ends_since = manifest.ends_since | texts


def _note(manifest: Manifest, left: set[Key], advanced: Iterable[int], *, started: Iterable[Key] = ()) -> None:
    manifest.started_since = keys.ids({*started, *map(keys.of_job, manifest.started_since)})
    manifest.left_since = keys.ids(left | set(map(keys.of_job, manifest.left_since)))
    manifest.factories_advanced = sorted({*manifest.factories_advanced, *advanced})
