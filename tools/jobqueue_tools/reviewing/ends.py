"""Telling DAGMan and condor_wait that jobs which are taken as finished have ended."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from jobqueue.log.keys import Key
from jobqueue.model import review
from jobqueue.model.ad import Ad
from jobqueue.spool.accounts import JobAccounts
from jobqueue_tools.users_files.event_logs import read_event_logs
from jobqueue_tools.users_files.events import append_ends


class Ends(NamedTuple):
    exit_codes: dict[Key, int | None]  # that are known already. A job that was removed has None
    untold: dict[Key, str]  # the DAG nodes whose DAG cannot be told, with why


def write_ends(jobs: list[Ad], accounts: JobAccounts, warnings: list[str], *, dry_run: bool) -> Ends:
    """Give each an end in the event logs that lack one."""
    writers, ends = defaultdict[str, list[Ad]](list), Ends(review.known_ends(jobs), {})
    for job in jobs:
        for path in set(_logs_of(job)):
            writers[path].append(job)
    owners = {path: accounts.of(some[0]) for path, some in writers.items()}
    logs = read_event_logs(owners)
    for path, some in writers.items():
        seen = logs[path].jobs if path in logs else {}
        known = {job.key for job in some if job.key in seen and not seen[job.key].is_mixed}
        for key in (key for key in known if seen[key].has_ended):
            ends.exit_codes[key] = None if seen[key].last == "aborted" else seen[key].exit_code
        trouble = "it cannot be read, or does not have the job"
        try:
            if (open_ones := [key for key in sorted(known) if not seen[key].has_ended]) and not dry_run:
                append_ends(
                    path, owners[path], logs[path].format, {key: ends.exit_codes.get(key, 0) for key in open_ones}
                )
        except OSError as error:
            known, trouble = known.difference(open_ones), error.strerror or str(error)
            warnings.append(f"no end could be written to {path}, so condor_wait will go on waiting: {trouble}")
        for job in some:
            if job.key not in known and path == _path(job, "DAGManNodesLog"):
                ends.untold[job.key] = f"its DAG would not learn of its end from {path}: {trouble}"
    return ends


def _logs_of(job: Ad) -> Iterator[str]:
    return filter(None, (_path(job, name) for name in ("UserLog", "DAGManNodesLog")))


def _path(job: Ad, attribute: str) -> str | None:
    name = job.string(attribute)
    return os.path.join(job.string("Iwd") or "/", name) if name and name != os.devnull else None
