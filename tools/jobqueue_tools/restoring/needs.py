"""What a queue needs of the host that it comes to: accounts, and paths outside the spool."""

import os
import pwd
import re
from collections.abc import Iterator

from jobqueue.classad import values
from jobqueue.classad.types import Value
from jobqueue.model import codes
from jobqueue.model.factories import factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable

_DAG_FILE = re.compile(r"(?i)(?:^|\s)-dag\s+((?:[^\s']|'[^']*')+)")
_NAMES = "Iwd Cmd In UserLog DAGManNodesLog X509UserProxy TransferInput TransferExecutable JobUniverse".split()


def missing_accounts(state: State) -> list[str]:
    owners = {values.as_str(owner) for owner in set(JobTable(state).values("Owner")[0])}
    owners |= {factory.owner for factory in factories(state) if factory.unfinished}
    return sorted(owner for owner in owners if owner and account_id(owner) is None)


def account_id(name: str) -> int | None:
    try:
        return pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        return None


def outside_paths(state: State, spool: str) -> list[str]:
    table = JobTable(state)
    table = table.without_status(*codes.FINISHED)
    rows = set(zip(*table.values(*_NAMES), strict=True))
    paths = set()
    for factory in factories(state):
        if factory.unfinished:
            rows.add(tuple(map(factory.ad.value, _NAMES)))
            paths |= {path for path in (factory.digest, factory.items) if path}
    paths |= {path for row in rows for path in _paths_of(row)}
    for job in table.kept(universe == codes.SCHEDULER for universe in table.integers("JobUniverse")[0]):
        for name in _DAG_FILE.findall(job.string("Arguments") or job.string("Args") or ""):
            paths.add(os.path.join(job.string("Iwd") or "", name.replace("'", "")))
    return sorted(
        path
        for path in set(map(os.path.normpath, paths))
        if path.startswith("/") and path != "/dev/null" and not (path + "/").startswith(spool + "/")
    )


def _paths_of(row: tuple[Value, ...]) -> Iterator[str]:
    directory, command, *files, inputs = (values.as_str(value) or "" for value in row[:-2])
    # An executable that is not transferred is looked for on the execute node.
    is_ours = values.as_int(row[-2]) != 0 or values.as_int(row[-1]) in (codes.LOCAL, codes.SCHEDULER)
    yield directory
    for name in (command if is_ours else "", *files, *map(str.strip, inputs.split(","))):
        if name and "://" not in name and "$$(" not in name:
            yield os.path.join(directory, name)
