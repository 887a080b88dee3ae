"""What a queue needs of the host that it comes to: accounts, and paths outside the spool."""

import os
import pwd
import re
from collections.abc import Iterator

from jobqueue.classad import values
from jobqueue.model import codes
from jobqueue.model.factories import factories
from jobqueue.model.job import JobAd
from jobqueue.model.state import State
from jobqueue.model.table import JobTable

_DAG_FILE = re.compile(r"(?i)(?:^|\s)-dag\s+((?:[^\s']|'[^']*')+)")
_NAMES = b"iwd cmd in userlog dagmannodeslog x509userproxy transferinput transferexecutable jobuniverse".split()


def missing_accounts(state: State) -> list[str]:
    owners = {values.as_str(owner) for owner in set(JobTable(state).evaluate(b"owner")[0])}
    owners |= {factory.owner for factory in factories(state) if factory.unfinished}
    return sorted(owner for owner in owners if owner and account_id(owner) is None)


def account_id(name: str) -> int | None:
    try:
        return pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        return None


def outside_paths(state: State, spool: str) -> list[str]:
    table = JobTable(state)
    table = table.kept(status not in codes.FINISHED for status in table.integers(b"jobstatus")[0])
    rows = set(zip(*table.evaluate(*_NAMES), strict=True))
    paths = set()
    for factory in factories(state):
        if factory.unfinished:
            key = b"0%d.-1" % factory.cluster
            rows.add(tuple(map(JobAd(key, state.ads[key], b"").value, _NAMES)))
            paths |= {path for path in (factory.digest, factory.items) if path}
    paths |= {path for row in rows for path in _paths_of(row)}
    for job in table.kept(universe == codes.SCHEDULER for universe in table.integers(b"jobuniverse")[0]):
        for name in _DAG_FILE.findall(job.string(b"arguments") or job.string(b"args") or ""):
            paths.add(os.path.join(job.string(b"iwd") or "", name.replace("'", "")))
    return sorted(
        path
        for path in set(map(os.path.normpath, paths))
        if path.startswith("/") and path != "/dev/null" and not (path + "/").startswith(spool + "/")
    )


def _paths_of(row: tuple[bytes, ...]) -> Iterator[str]:
    directory, command, *files, inputs = (values.as_str(value) or "" for value in row[:-2])
    # An executable that is not transferred is looked for on the execute node.
    is_ours = values.as_int(row[-2]) != 0 or values.as_int(row[-1]) in (codes.LOCAL, codes.SCHEDULER)
    yield directory
    for name in (command * is_ours, *files, *map(str.strip, inputs.split(","))):
        if name and "://" not in name and "$$(" not in name:
            yield os.path.join(directory, name)
