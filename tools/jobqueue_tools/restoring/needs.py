"""What a queue needs of the host that it comes to: accounts, and paths outside the spool."""

import os
import pwd
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.log import keys
from jobqueue.model import codes, kinds
from jobqueue.model.factories import factories, unfinished_factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.layout import Spool
from jobqueue.spool.settings import Settings
from jobqueue.text import some_of

# These hold the paths of files, whatever their names suggest.
CREDENTIAL_FILES = """X509UserProxy ScitokensFile EC2AccessKeyId EC2SecretAccessKey EC2SessionToken EC2UserDataFile
GceAuthFile GceMetadataFile GceJsonFile AzureAuthFile""".split()
_NAMES = [
    "Iwd",
    "Cmd",
    "In",
    "UserLog",
    "DAGManNodesLog",
    *CREDENTIAL_FILES,
    "TransferInput",
    "TransferExecutable",
    "JobUniverse",
]
_NO_FILE = "FROM INSTANCE"  # in place of an EC2 key


def missing_accounts(state: State) -> list[str]:
    accounts = JobAccounts(state)
    needed = {accounts.named(*row) for row in set(zip(*JobTable(state).strings("User", "Owner"), strict=True))}
    needed |= {accounts.of(factory.ad) for factory in unfinished_factories(state)}
    return sorted(account for account in needed if account and account_id(account) is None)


def credentials(state: State, settings: Settings) -> tuple[list[str], list[str]]:
    """The stored credentials that jobs need: their paths, and warnings about those whose directory is not known."""
    table, paths, warnings = JobTable(state), set[str](), []
    table.raw("OAuthServicesNeeded", "SendCredential")  # one pass over the ads for both
    oauth = table.having("OAuthServicesNeeded")
    kerberos = table.having("SendCredential").where(syntax.reference("SendCredential"))
    for jobs, knob, ending in (
        (oauth, "SEC_CREDENTIAL_DIRECTORY_OAUTH", ""),
        (kerberos, "SEC_CREDENTIAL_DIRECTORY_KRB", ".cred"),
    ):
        owners = sorted(set(filter(None, jobs.without_status(*codes.FINISHED).strings("Owner")[0])))
        if directory := settings.text(knob):
            paths |= {os.path.join(directory, owner + ending) for owner in owners}
        elif owners:
            warnings.append(f"the jobs of {some_of(owners)} need their credentials in {knob}, which are not copied")
    return sorted(paths), warnings


def version_warnings(state: State, destination: Spool) -> list[str]:
    """Only where the schedd there is known to be of an older series than the one that a DAG was submitted to."""
    there = _series(values.as_str(destination.last_advertised("CondorVersion")) or _installed_version(destination))
    if there is None:
        return []
    newer = [
        job.key
        for job in JobTable(state).having("OtherJobRemoveRequirements")
        if kinds.is_dagman(job.integer("JobUniverse"), job.string("Cmd"))
        and (_series(job.string("CondorVersion")) or 0) > there
    ]
    message = f"HTCondor {there} there is older than these DAGs', which can make one run a node twice: "
    return [message + some_of(keys.ids(newer))] if newer else []


def _installed_version(spool: Spool) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        if (programs := spool.settings.path("BIN")) and (program := programs / "condor_version").stat().st_uid in (
            0,
            os.geteuid(),
        ):
            return subprocess.run([program], capture_output=True, text=True, timeout=10).stdout
    return None


def _series(version: str | None) -> int | None:
    found = re.search(r"(\d{1,4})\.\d+\.\d+", version or "")
    return int(found[1]) if found else None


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
        paths.update(kinds.dag_files(job))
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
        if name and name != _NO_FILE and "://" not in name and "$$(" not in name:
            yield os.path.join(directory, name)
