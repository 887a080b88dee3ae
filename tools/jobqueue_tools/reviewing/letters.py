"""A plain letter for each owner, which names the jobs that are held or lost."""

import os
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from jobqueue import disk
from jobqueue.disk import write_errors
from jobqueue.model.ad import Ad
from jobqueue.text import printable, to_bytes
from jobqueue_tools.reviewing.advice import ADVICE
from jobqueue_tools.reviewing.waiting import Waiting

_WIDTH = 72
_OPENING = "The job queue of the access point {} had to be restored or moved. Some of your jobs need your attention."
_REMOVED = (
    "These jobs were on hold, since they may have run already, and the site's policy for held jobs has removed them. "
    "Tell us if you want them back."
)
_LOST = "These jobs were submitted just before the outage, and are lost. Some may have run. Submit them again if not."
_CLOSING = (
    "To look at a job, use condor_q -hold ID. To let it run, use condor_release ID. To remove it, use condor_rm ID."
)


def write_letters(folder: Path, waiting: list[Waiting], lost: Mapping[str, str], *, dry_run: bool) -> list[str]:
    """``lost`` has each job's owner. Returns the files' names."""
    held_of, lost_of = defaultdict[str, list[Waiting]](list), defaultdict[str, list[str]](list)
    for one in waiting:
        held_of[one.ad.string("Owner") or "unknown"].append(one)
    for job, owner in lost.items():
        lost_of[owner].append(job)
    files = {owner: folder / f"{quote(to_bytes(owner), safe='@')}.txt" for owner in sorted({*held_of, *lost_of})}
    with write_errors(folder):
        for owner, file in () if dry_run else files.items():
            disk.ensure_directory(folder, 0o700)
            text = "\n\n".join(_paragraphs(owner, held_of[owner], lost_of[owner])) + "\n"
            disk.publish(file, [to_bytes(text)], disk.Access(0o600))
    return list(map(str, files.values()))


def _paragraphs(owner: str, waiting: list[Waiting], lost: list[str]) -> Iterator[str]:
    groups = defaultdict[str, list[Waiting]](list)
    for one in waiting:
        groups[_REMOVED if one.is_removed else ADVICE[one.why].for_owner].append(one)
    yield f"Dear {printable(owner)},"
    yield textwrap.fill(_OPENING.format(os.uname().nodename), _WIDTH)
    for told, some in groups.items():
        yield textwrap.fill(told, _WIDTH)
        yield "\n".join(printable(f"    {one.id:<12} {_command_of(one.ad)}".rstrip()) for one in some)
    if lost:
        yield textwrap.fill(_LOST, _WIDTH)
        yield textwrap.fill(" ".join(lost), _WIDTH, initial_indent="    ", subsequent_indent="    ")
    if any(not one.is_removed for one in waiting):
        yield textwrap.fill(_CLOSING, _WIDTH)


def _command_of(job: Ad) -> str:
    """Its arguments and its output tell it from the owner's other jobs."""
    arguments, output = job.string("Arguments") or job.string("Args") or "", job.string("Out") or os.devnull
    parts = [job.string("Cmd"), textwrap.shorten(arguments, 100, placeholder=" ...")]
    parts += [f"> {os.path.join(job.string('Iwd') or '', output)}"] if output != os.devnull else []
    return " ".join(filter(None, parts))
