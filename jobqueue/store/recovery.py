"""Making a spool ready for appending: a new one, or one that a crash left."""

import os
import time
from math import inf

from jobqueue import disk
from jobqueue.classad import values
from jobqueue.errors import RefusedError
from jobqueue.log import identity, keys, records
from jobqueue.log.file import LogFile
from jobqueue.log.scanner import Scanner
from jobqueue.model import cluster_counter
from jobqueue.model.state import State
from jobqueue.spool.layout import VERSION_TEXT, Spool


def create_log(spool: Spool, uid_domain: str | None) -> None:
    if spool.generations():
        raise RefusedError(
            f"{spool.log} is missing or empty, but older generations lie beside it. A new queue would hide that "
            "its jobs are lost; `jobqueue restore` can start from the newest of them",
            code="log-lost",
        )
    lines = [records.header(1, int(time.time())), cluster_counter.raising_to(spool.settings.numbering.first, State())]
    lines.append(identity.of_new_queue())
    if uid_domain:
        lines.append(records.setting(keys.HEADER, "UidDomain", values.encode(uid_domain)))
    ensure_version_file(spool)
    disk.publish(spool.log, lines, disk.Access.inside(spool.log.parent))


def ensure_version_file(spool: Spool) -> None:
    if not spool.version_file.exists():
        disk.publish(spool.version_file, [VERSION_TEXT], disk.Access.inside(spool.directory, 0o644))


def load_for_writing(log: LogFile) -> tuple[State, int]:
    """The state and the end of the last commit. Refuses a log that appending would make worse."""
    if log.unpacked:
        raise RefusedError(f"{log.name} is compressed, so it cannot be changed", code="read-only")
    # A writer reads what a schedd would, or nothing could get rid of a line that the readers refuse.
    log.line_limit = inf
    state, scanner = State(), Scanner(log)
    for batch in scanner.batches():
        state.apply(batch)
    if scanner.editor_marks:
        marks = " and ".join(sorted(scanner.editor_marks))
        message = f"{log.name} has {marks}, so a schedd would not load it whole. Run `jobqueue repair` first"
        raise RefusedError(message, code="needs-repair")
    if scanner.cut_short and not records.BEGIN.startswith(log.read(scanner.offset, 8).partition(b"\0")[0]):
        message = f"{log.name} is probably a copy cut short. Copy it again, or run `jobqueue repair` first"
        raise RefusedError(message, code="needs-repair")
    return state, scanner.offset


def set_tail_aside(spool: Spool, log: LogFile, end: int) -> None:
    """Move what follows the last commit to a file of its own."""
    aside = spool.unused_beside_log(f"tail-{log.generation}-{end}")
    disk.publish(aside, log.chunks(end, log.size), disk.Access.of(log.status))
    descriptor = disk.open_to_append(spool.log)
    try:
        if os.fstat(descriptor).st_size != log.size:
            raise RefusedError(f"another process is writing to {log.name}", code="log-changed")
        disk.truncate(descriptor, end)
        disk.sync(descriptor)
    finally:
        os.close(descriptor)
