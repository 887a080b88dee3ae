"""What a queue needs of the host that it comes to: accounts, and paths outside the spool."""

import os
import pwd
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from jobqueue.classad import syntax, values
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.settings import Settings
from jobqueue.text import some_of
from jobqueue_replay.schedd import startup
from jobqueue_tools.dagman.options import dag_files
from jobqueue_tools.naming import naming
from jobqueue_tools.users_files.looking import absent_among

# These hold the paths of files, whatever their names suggest.
CREDENTIAL_FILES = """X509UserProxy ScitokensFile EC2AccessKeyId EC2SecretAccessKey EC2SessionToken EC2UserDataFile
GceAuthFile GceMetadataFile GceJsonFile AzureAuthFile""".split()
_FILES = ("In", "UserLog", "DAGManNodesLog", *CREDENTIAL_FILES)
_ABOUT_PATHS = ("Iwd", "Cmd", "TransferInput", "TransferExecutable", "JobUniverse", *_FILES)
ABOUT_NEEDS = ("User", "Owner", "JobStatus", "OAuthServicesNeeded", "SendCredential", *startup.NEEDED, *_ABOUT_PATHS)
_CREDENTIAL_ENDINGS = (".top", ".use", ".cred", ".cc")
_NO_FILE = "FROM INSTANCE"  # in place of an EC2 key


class Needs(NamedTuple):
    missing_accounts: list[str]
    paths: list[str]
    missing_paths: list[str]
    warnings: list[str]


def needs_of(state: State, settings: Settings, spool: str, brought: Collection[str]) -> Needs:
    """``brought`` are the paths that come with the queue."""
    table = JobTable(state)
    table.raw(*ABOUT_NEEDS)  # one pass over the ads
    credentials, warnings = _credentials(table, settings)
    owners = _outside_paths(table, spool) | dict.fromkeys(credentials, "root")
    paths, missing = sorted(owners), _missing_among(owners).difference(brought)
    if faults := startup.unloadable(table):
        warnings.append(naming("a schedd will not load ", faults, ": run `jobqueue repair` first"))
    return Needs(_missing_accounts(table), paths, sorted(missing), warnings)


def _missing_accounts(table: JobTable) -> list[str]:
    state = table.state
    accounts = JobAccounts(state)
    needed = {accounts.named(*row) for row in set(zip(*table.strings("User", "Owner"), strict=True))}
    needed |= {accounts.of(factory.ad) for factory in unfinished_factories(state)}
    return sorted(account for account in needed if account and account_id(account) is None)


def _credentials(table: JobTable, settings: Settings) -> tuple[list[str], list[str]]:
    """The stored credentials that jobs need: their paths, and warnings about those whose directory is not known."""
    paths, warnings = set[str](), []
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


def lacking_credentials(state: State, settings: Settings, brought: Collection[str]) -> dict[Key, str]:
    """The waiting jobs whose stored credentials are neither here nor ``brought``, each with the path of one.

    A running job reconnects without them.
    """
    oauth, kerberos = settings.text("SEC_CREDENTIAL_DIRECTORY_OAUTH"), settings.text("SEC_CREDENTIAL_DIRECTORY_KRB")
    if not (oauth or kerberos):
        return {}
    waiting, needed = JobTable(state).with_status(codes.IDLE, codes.HELD), dict[Key, list[str]]()
    if oauth:
        jobs = waiting.having("OAuthServicesNeeded")
        for key, owner, services in zip(jobs.keys, *jobs.strings("Owner", "OAuthServicesNeeded"), strict=True):
            needed[key] = [
                f"{oauth}/{owner}/{name}" for name in re.findall(r"[^\s,]+", (services or "").replace("*", "_"))
            ]
    if kerberos:
        jobs = waiting.having("SendCredential").where(syntax.reference("SendCredential"))
        for key, owner in zip(jobs.keys, *jobs.strings("Owner"), strict=True):
            needed.setdefault(key, []).append(f"{kerberos}/{owner}")
    forms = {
        stem: [os.path.normpath(stem + end) for end in _CREDENTIAL_ENDINGS]
        for stems in needed.values()
        for stem in stems
    }
    absent = absent_among({path: "root" for paths in forms.values() for path in paths if path not in brought})
    lacking = {stem for stem, paths in forms.items() if absent.issuperset(paths)}
    return {key: min(found) for key, stems in needed.items() if (found := lacking.intersection(stems))}


def account_id(name: str) -> int | None:
    try:
        return pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        return None


def _outside_paths(everyone: JobTable, spool: str) -> dict[str, str | None]:
    """Each with the account of a job that needs it."""
    unfinished, accounts = unfinished_factories(everyone.state), JobAccounts(everyone.state)
    owners: dict[str, str | None] = {
        os.path.normpath(path): "root" for one in unfinished for path in (one.digest, one.items) if path
    }
    slices = (some.without_status(*codes.FINISHED) for some in everyone.slices())
    for table in chain([everyone.only(factory.ad.key for factory in unfinished)], slices):
        users = list(zip(*table.raw("User", "Owner"), strict=True))
        by_folder = dict(zip(table.strings("Iwd")[0], users, strict=True))
        named = {user: accounts.named(*map(values.as_str, user)) for user in set(users)}
        owners.update((path, named[by_folder[folder]]) for folder, path in _paths_of(table))
    inside = f"{spool}/"
    return {
        path: owner
        for path, owner in owners.items()
        if path[0] == "/" and not path.startswith(inside) and path not in (os.devnull, spool)
    }


def _paths_of(table: JobTable) -> Iterator[tuple[str | None, str]]:
    """Each with its job's Iwd."""
    folders = [(folder, folder) for folder in set(table.strings("Iwd")[0])]
    dags = [(job.string("Iwd"), file) for job in kinds.of_scheduler_universe(table) for file in dag_files(job)]
    for folder, name in chain(folders, dags, _named_files(table)):
        if name and name != _NO_FILE and "://" not in name and "$$(" not in name:
            yield folder, os.path.normpath(name if name[0] == "/" or not folder else f"{folder}/{name}")


def _named_files(table: JobTable) -> Iterator[tuple[str | None, str | None]]:
    """Each with the directory that it starts from."""
    directories, commands = table.strings("Iwd", "Cmd")
    for name in _FILES:
        if not table.none_has(name):
            yield from set(zip(directories, table.strings(name)[0], strict=True))
    # An executable that is not transferred is looked for on the execute node.
    columns = table.integers("TransferExecutable", "JobUniverse")
    for directory, command, transfer, universe in set(zip(directories, commands, *columns, strict=True)):
        if transfer != 0 or universe in kinds.LOCAL_UNIVERSES:
            yield directory, command
    for directory, listed in dict.fromkeys(zip(directories, table.strings("TransferInput")[0], strict=True)):
        for name in (listed or "").split(","):
            yield directory, name.strip()


def _missing_among(owners: Mapping[str, str | None]) -> set[str]:
    """A folder that is not there is asked for once, however many files should lie in it."""
    folders = {path: path.rpartition("/")[0] or "/" for path in owners}
    absent = absent_among({folders[path]: owner for path, owner in owners.items()})
    absent |= absent_among({path: owner for path, owner in owners.items() if folders[path] not in absent})
    return {path for path, folder in folders.items() if path in absent or folder in absent}
