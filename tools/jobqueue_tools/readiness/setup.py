"""What a queue needs of a host, and whether a standby has it as its primary does."""

import os
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from jobqueue.log.keys import Key
from jobqueue.model.table import JobTable
from jobqueue.spool import layout
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.layout import Spool
from jobqueue.spool.settings import CREDENTIAL_KNOBS
from jobqueue.text import counted, some_of
from jobqueue_replay.repository.hosts import Check, Setup
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.daemons.witnesses import version_at
from jobqueue_tools.placement.needs import account_id
from jobqueue_tools.readiness.checks import judged
from jobqueue_tools.safety.evidence import READS_ADS_AS_NOTES
from jobqueue_tools.users_files.looking import look_at

# They decide whether the jobs of a queue run, and stay in it. Domains and paths are rewritten, and may differ.
_SAME_KNOBS = """COLLECTOR_HOST FLOCK_TO SCHEDD_CLUSTER_MAXIMUM_VALUE SCHEDD_ALLOW_LATE_MATERIALIZE SYSTEM_PERIODIC_HOLD
SYSTEM_PERIODIC_RELEASE SYSTEM_PERIODIC_REMOVE SYSTEM_PERIODIC_HOLD_NAMES SYSTEM_PERIODIC_RELEASE_NAMES
SYSTEM_PERIODIC_REMOVE_NAMES START_VANILLA_UNIVERSE START_LOCAL_UNIVERSE START_SCHEDULER_UNIVERSE AP_GENERIC_OS_USERS
JOBQUEUE_GATE JOBQUEUE_KEEP""".split()
_SET_OR_NOT = ("JOBQUEUE_LOCK_FOLDER", *CREDENTIAL_KNOBS)
_PATHS_OF_A_KIND = 20  # that are tried, of one owner's and under one top folder


class Use(Enum):
    ENTER = auto()
    WRITE = auto()
    READ = auto()


class Path(NamedTuple):
    job: str  # one that has it
    account: str | None
    use: Use


class HostSetup:
    def __init__(self, spool: Spool, unfinished: JobTable) -> None:
        knobs = Master(spool).values("SCHEDD", [*_SAME_KNOBS, *_SET_OR_NOT])
        self._paths, accounts = _paths_and_accounts(unfinished)
        usable = self._usable()
        # Users name files that are not there. That tells something of a host only if all beside them is missing too.
        mounted = set(map(_top_of, usable))
        self._unreachable = sorted(
            path
            for path, one in self._paths.items()
            if path not in usable and not (one.use is Use.READ and _top_of(path) in mounted)
        )
        self.setup = Setup(
            version=version_at(spool),
            knobs={
                name: "set" if value and name in _SET_OR_NOT else " ".join(value.lower().split())
                for name, value in knobs.items()
            },
            accounts={name: account_id(name) for name in accounts},
            unreachable=[*self._unreachable, *(self._paths[path].job for path in self._unreachable)],
        )

    def compared_with(self, primary: Setup) -> Iterator[Check]:
        """What is amiss on the primary too is no reason against a failover."""
        own = self.setup
        theirs = {name: primary.accounts.get(name, number or -1) for name, number in own.accounts.items()}
        wrong = {
            name: uid
            for name, uid in theirs.items()
            if uid is not None and name != "root" and uid != own.accounts[name]
        }
        told = [name if uid < 0 else f"{name} (uid {uid})" for name, uid in wrong.items()]
        fault = wrong and f"these accounts are missing, or have other numbers than on the primary: {some_of(told)}"
        good = f"{counted(len(own.accounts), 'owner')}, with the primary's numbers"
        yield judged("accounts", good, fault, "useradd --uid UID NAME, or usermod --uid UID NAME")

        excused = set(primary.unreachable)
        paths = [
            path
            for path in self._unreachable
            if not excused & {path, self._paths[path].job} and self._paths[path].account not in wrong
        ]
        unusable = paths and f"their owners cannot use {some_of(paths, 4)}"
        good = f"their owners can use the jobs' folders and files ({len(self._paths):,} tried)"
        yield judged("folders", good, unusable, "mount them, or give `jobqueue protect --map-path OLD=NEW`")

        yield _version_check(own.version, primary.version)
        differing = [
            f"{name} is {value!r}, and there {primary.knobs[name]!r}"
            for name, value in own.knobs.items()
            if primary.knobs.get(name, value) != value
        ]
        good = "those that matter agree with the primary's"
        yield judged("knobs", good, "; ".join(differing), "set them alike, and run `condor_reconfig`")

    def _usable(self) -> set[str]:
        def is_usable(path: str, _: object) -> bool:
            if self._paths[path].use is Use.ENTER:
                return stat.S_ISDIR(os.stat(f"{path}/.").st_mode)
            if self._paths[path].use is Use.READ:
                return os.access(path, os.R_OK, effective_ids=True)
            target = path if os.path.exists(path) else os.path.dirname(path)
            return os.access(target, os.W_OK, effective_ids=True)

        found = look_at({path: one.account for path, one in self._paths.items()}, is_usable)
        return {path for path, usable in found.items() if usable}


def _paths_and_accounts(jobs: JobTable) -> tuple[dict[str, Path], list[str]]:
    """A folder that is not mounted shows with any of its paths, so a few of each kind are enough."""
    accounts, paths, taken = JobAccounts(jobs.state), dict[str, Path](), Counter[object]()
    jobs = jobs.sorted()  # so that both hosts try the same
    users, (folders,) = list(zip(*jobs.strings("User", "Owner"), strict=True)), jobs.strings("Iwd")
    named = {user: accounts.named(*user) for user in set(users)}
    for use, column in _named_by(jobs):
        first = dict[tuple[tuple[str | None, ...], str | None, str | None], Key]()
        for row, key in zip(zip(users, folders, column, strict=True), jobs.keys, strict=True):
            first.setdefault(row, key)
        for (user, folder, names), key in first.items():
            for name in (names or "").split(",") if use is Use.READ else [names or ""]:
                path = os.path.join(folder or "", name.strip()) if name != "." else folder or ""
                if name and taken[kind := (user, use, _top_of(path))] < _PATHS_OF_A_KIND and _is_worth_trying(path):
                    taken[kind] += path not in paths
                    paths.setdefault(path, Path(key.decode(), named[user], use))
    return paths, sorted(set(filter(None, named.values())))


def _named_by(jobs: JobTable) -> Iterator[tuple[Use, Sequence[str | None]]]:
    yield Use.ENTER, ["."] * len(jobs)
    yield Use.WRITE, jobs.strings("UserLog")[0]
    for outputs in jobs.strings("Out", "Err"):
        yield Use.WRITE, [name.rpartition("/")[0] if name and name != os.devnull else None for name in outputs]
    for inputs in jobs.strings("In", "TransferInput"):
        yield Use.READ, inputs
    commands = zip(*jobs.strings("Cmd"), *jobs.integers("TransferExecutable"), strict=True)
    yield Use.READ, [command if is_sent != 0 else None for command, is_sent in commands]


def _is_worth_trying(path: str) -> bool:
    is_a_file_here = path.startswith("/") and path != os.devnull and "://" not in path and "$$(" not in path
    return is_a_file_here and not layout.sandbox_in(path)


def _top_of(path: str) -> tuple[str, ...]:
    return tuple(path.split("/", 3)[1:3])


def _version_check(own: tuple[int, int] | None, theirs: tuple[int, int] | None) -> Check:
    if not (own and theirs):
        return judged("version", "", "it is not known on one of the hosts", "see that `condor_version` runs on both")
    both = "HTCondor {}.{} here, and {}.{} on the primary".format(*own, *theirs)
    is_older = own[0] < theirs[0] or own < READS_ADS_AS_NOTES <= theirs
    return judged(
        "version", both, is_older and f"{both}. An older one cannot go on with all jobs", "upgrade HTCondor here"
    )
