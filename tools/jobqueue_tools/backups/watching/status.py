"""``backups status``: is the backup fresh and whole? It reads only a few small files, so it can be asked often."""

import time

from pydantic import BaseModel

from jobqueue.text import counted, printable
from jobqueue_replay.archive.manifest import Missing
from jobqueue_replay.heartbeat import RESCAN_SECONDS
from jobqueue_replay.repository.lock import seems_written
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.timeline import Head, Timeline
from jobqueue_replay.sources.repository import UNFINISHED
from jobqueue_replay.times import format_duration


class BackupStatus(BaseModel):
    ok: bool
    age_s: float  # since everything that was committed is known to have been saved
    files_age_s: float | None
    timeline: int
    writer: str
    position: dict[str, int]
    running: bool
    missing: list[Missing]  # the first of them
    missing_count: int
    problems: list[str]


def status_of(location: str, max_age: float | None) -> BackupStatus:
    return status_in(Repository.open(location), max_age)


def status_in(repository: Repository, max_age: float | None) -> BackupStatus:
    timeline, last = repository.current, repository.timelines[-1]
    chain, now = timeline.newest, time.time()
    head = timeline.head or _head_of_old(timeline)
    is_running = seems_written(repository.vault, last.number) is not None
    age, files_age = max(now - max(head.time, chain.stock.ends.seen), 0), now - head.files_time
    problems = [str(fault) for fault in (repository.marker_fault, *timeline.faults, chain.stock.fault) if fault]
    if any(stream.holes() for stream in (chain.stock.log, chain.stock.listings, chain.stock.data)):
        problems.append(f"a piece of {chain} is missing; see `jobqueue backups verify`")
    if not last.has_caught_up or not head.files_time:
        problems.append(f"the first backup of timeline {last.number} has not finished")
    elif not is_running and head.following:
        problems.append("the follower has died")
    elif not is_running and files_age > age:
        problems.append(UNFINISHED)
    elif max_age is not None and age <= max_age < files_age - 2 * RESCAN_SECONDS:
        problems.append(f"all files were last saved {format_duration(files_age)} ago")
    if max_age is not None and age > max_age:
        problems.append(f"the backup is {format_duration(age)} old")
    if head.trouble:
        problems.append(head.trouble)
    if missing_count := max(head.missing_count, len(head.missing)):
        problems.append(f"{counted(missing_count, 'file')} could not be saved")
    return BackupStatus(
        ok=not problems,
        age_s=round(age, 3),
        files_age_s=round(files_age, 3) if head.files_time else None,
        timeline=timeline.number,
        writer=str(timeline.owner.writer),
        position={"generation": chain.generation, "offset": chain.end},
        running=is_running,
        missing=head.missing,
        missing_count=missing_count,
        problems=problems,
    )


def prometheus_text(location: str, status: BackupStatus) -> str:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()
    for name, meaning, value in (
        ("ok", "1 if the backup is whole, and no older than --max-age", status.ok),
        ("age_seconds", "Since everything that was committed is known to have been saved", status.age_s),
        ("timestamp_seconds", "When that was", time.time() - status.age_s),
        ("missing_files", "Files that could not be saved", status.missing_count),
        ("running", "1 if a backup is writing now", status.running),
        ("timeline", "The number of the timeline", status.timeline),
        ("generation", "The log's sequence number", status.position["generation"]),
        ("offset_bytes", "The end of the last commit that is saved", status.position["offset"]),
    ):
        gauge = Gauge(f"jobqueue_backup_{name}", meaning, ["repository"], registry=registry)
        gauge.labels(printable(location)).set(value)
    return generate_latest(registry).decode()


def _head_of_old(timeline: Timeline) -> Head:
    """Version 1 has no heartbeat, so there a quiet queue looks like a backup that has stopped."""
    chain = timeline.newest
    seen = chain.last_seen
    return Head(owner=timeline.owner, time=seen, files_time=seen if chain.has_listings else 0)
