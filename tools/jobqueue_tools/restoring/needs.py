"""What a queue needs of the host that it comes to: accounts, and paths outside the spool."""

import os
import pwd

from jobqueue.classad import syntax
from jobqueue.memo import Memo
from jobqueue.model import codes, kinds
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.table import JobTable
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.settings import Settings
from jobqueue.text import some_of

# These hold the paths of files, whatever their names suggest.
CREDENTIAL_FILES = """X509UserProxy ScitokensFile EC2AccessKeyId EC2SecretAccessKey EC2SessionToken EC2UserDataFile
GceAuthFile GceMetadataFile GceJsonFile AzureAuthFile""".split()
_FILES = ("In", "UserLog", "DAGManNodesLog", *CREDENTIAL_FILES)
ABOUT_PATHS = ("Iwd", "Cmd", "TransferInput", "TransferExecutable", "JobUniverse", *_FILES)
_NO_FILE = "FROM INSTANCE"  # in place of an EC2 key


def missing_accounts(table: JobTable) -> list[str]:
    state = table.state
    accounts = JobAccounts(state)
    needed = {accounts.named(*row) for row in set(zip(*table.strings("User", "Owner"), strict=True))}
    needed |= {accounts.of(factory.ad) for factory in unfinished_factories(state)}
    return sorted(account for account in needed if account and account_id(account) is None)


def credentials(table: JobTable, settings: Settings) -> tuple[list[str], list[str]]:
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


def account_id(name: str) -> int | None:
    try:
        return pwd.getpwnam(name).pw_uid
    except (KeyError, ValueError):
        return None


def outside_paths(everyone: JobTable, spool: str) -> list[str]:
    state, waiting = everyone.state, everyone.without_status(*codes.FINISHED)
    unfinished = unfinished_factories(state)
    table = waiting.only([*waiting.keys, *(factory.ad.key for factory in unfinished)]) if unfinished else waiting
    table.raw(*ABOUT_PATHS)  # one pass for all
    directories, commands, inputs, *files = table.strings("Iwd", "Cmd", "TransferInput", *_FILES)
    transfers, universes = table.integers("TransferExecutable", "JobUniverse")
    named = {pair for column in files if any(column) for pair in set(zip(directories, column, strict=True))}
    # An executable that is not transferred is looked for on the execute node.
    for directory, command, transfer, universe in set(zip(directories, commands, transfers, universes, strict=True)):
        if transfer != 0 or universe in (codes.LOCAL, codes.SCHEDULER):
            named.add((directory, command))
    for directory, listed in set(zip(directories, inputs, strict=True)):
        named.update([(directory, name.strip()) for name in (listed or "").split(",")])
    paths = {
        name if name[0] == "/" or not directory else f"{directory}/{name}"
        for directory, name in named
        if name and name != _NO_FILE and "://" not in name and "$$(" not in name
    }
    paths.update(filter(None, directories), (path for one in unfinished for path in (one.digest, one.items) if path))
    for job in table.kept(universe == codes.SCHEDULER for universe in universes):
        paths.update(kinds.dag_files(job))
    inside = spool + "/"
    normal = set(map(os.path.normpath, paths)) - {os.devnull, spool}
    return sorted([path for path in normal if path[0] == "/" and not path.startswith(inside)])


def missing_among(paths: list[str]) -> list[str]:
    """A folder that is not there is asked for once, however many files should lie in it."""
    has_folder = Memo(os.path.exists)
    return [path for path in paths if not (has_folder[path.rpartition("/")[0] or "/"] and os.path.exists(path))]
