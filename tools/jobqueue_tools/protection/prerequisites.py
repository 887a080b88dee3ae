"""What ``protect`` checks before it changes anything."""

import os
import stat
from contextlib import suppress

from jobqueue.arguments import argument
from jobqueue.errors import InUseError, InvalidValueError, JobQueueError, RefusedError
from jobqueue.spool import host, processes
from jobqueue.spool.layout import Spool
from jobqueue.spool.settings import Configured
from jobqueue.text import some_of
from jobqueue_replay import protected
from jobqueue_replay.archive.encryption import chosen_key
from jobqueue_replay.protected import Protection
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.repository.storage import directory_of
from jobqueue_replay.repository.timeline import Copy
from jobqueue_replay.times import parse_duration
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.placement.destination import Destination
from jobqueue_tools.protection import drop_in, ha_lock
from jobqueue_tools.protection.drop_in import Choices
from jobqueue_tools.protection.in_force import closed_folder_above
from jobqueue_tools.protection.standby_setup import require_nothing_of_its_own
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import facts_of
from jobqueue_tools.safety.ownership import Use
from jobqueue_tools.safety.repository_facts import facts_for_a_start, is_unreachable, repository_facts
from jobqueue_tools.shutdown.verdict import shutdown_check

_RESTART_SECONDS = 120


def the_spool() -> Spool:
    if len(schedds := host.survey().require_whole()) > 1:
        names = some_of([schedd.spool.name for schedd in schedds])
        raise RefusedError(
            f"this host has several schedds, which would share one guard and gate: {names}. If they have "
            "configurations of their own, name one in JOBQUEUE_CONFIGS",
            code="ambiguous-schedd",
        )
    if (spool := schedds[0].spool).configuration_problem:
        raise spool.configuration_problem
    if not (schedds[0].is_started and spool.is_configured_here):
        raise RefusedError("this host's DAEMON_LIST has no SCHEDD", code="no-such-schedd")
    return spool


def require_all(
    choices: Choices, spool: Spool, master: Master, *, encryption: bool, is_standby: bool, needs_restart: bool
) -> None:
    require_masters_account(master)
    before = Protection.of(spool)
    if before and before.repository != choices.repository:
        raise RefusedError(f"this host is protected by {before.repository}. Run `jobqueue protect --off` first")
    _require_secrets(choices, is_plain_wanted=not encryption or bool(before))
    parse_duration(spool.settings.text("JOBQUEUE_KEEP") or "0")
    if not os.access(drop_in.program(), os.X_OK):
        raise RefusedError(f"the master could not run {drop_in.program()}", code="missing-tool")
    if closed := closed_folder_above(protected.gate_file(spool)):
        raise RefusedError(
            f"jobs' owners cannot look into {closed}, so no job would pass the gate", code="bad-configuration"
        )
    is_first = not (is_standby or (before and before.lock_folder == choices.lock_folder))
    if choices.lock_folder and (fault := ha_lock.why_unusable(choices.lock_folder, master, is_new=is_first)):
        advice = "Mount it on both hosts, and give the option on the primary first"
        raise RefusedError(f"{fault}. {advice}", code="bad-configuration")
    if before:
        _require_repository(choices.repository)
    if is_standby:
        _require_fit_to_stand_by(spool, choices.repository)
    elif not before:
        _require_no_follower(spool, choices.repository)
    if needs_restart:
        require_safe_restart(spool)


def require_masters_account(master: Master) -> None:
    if (pid := master.pid) and processes.account_of(pid)[0] != os.geteuid():
        raise RefusedError(
            "run this with the account that condor_master runs as, which is root", code="permission-denied"
        )


def require_safe_restart(spool: Spool) -> None:
    """A master takes its lock up, or gives it up, only when it starts."""
    if spool.is_standby or not spool.log.exists():
        return
    verdict = shutdown_check(Configured(spool.directory, spool.settings.knobs), downtime=_RESTART_SECONDS)
    if verdict.verdict != "safe":
        raise RefusedError(
            f"HTCondor has to restart for its lock, and {verdict.reason}. Try again when "
            "`jobqueue shutdown-check --downtime 2m` says that it is safe",
            code="jobs-at-risk",
        )


def require_right_to_start(spool: Spool, repository: str) -> None:
    """Once the guard is gone, nothing would keep a schedd from a spool that must not start."""
    facts = facts_for_a_start(spool, repository)[0]
    if not (facts.fence or (facts.log and not facts.log.is_same_queue)):
        ownership.require(Use.START, facts)


def _require_secrets(choices: Choices, *, is_plain_wanted: bool) -> None:
    for file in filter(None, (choices.key_file, choices.s3_keys)):
        if os.path.exists(file) and os.stat(file).st_mode & (stat.S_IROTH | stat.S_IWOTH):
            raise RefusedError(f"every user can read or change {file}. Run `chmod o-rw` on it", code="bad-key")
    if choices.s3_keys:
        protected.use_s3_keys(choices.s3_keys)
    if chosen_key() is None and not directory_of(choices.repository) and not is_plain_wanted:
        raise InvalidValueError(
            f"a repository holds the queue's secrets. Give {argument('key_file')}, or {argument('encryption', False)}"
        )
    if not directory_of(choices.repository) and not choices.s3_keys and "AWS_ACCESS_KEY_ID" in os.environ:
        raise InvalidValueError(f"the agent would not have the keys in your environment. Give {argument('s3_keys')}")


def _require_no_follower(spool: Spool, location: str) -> None:
    ownership.require(Use.START, facts_of(spool))
    head = holder = None
    with suppress(JobQueueError):  # the first backup makes it, or says what is wrong
        if (repository := Repository.open(location)).timelines:
            head, known = repository.timelines[-1].head, repository_facts(repository)
            holder = known.backed_up_by if known.is_backed_up_from_here else None
    if holder and head and head.following:
        raise InUseError(f"`backup --follow` is running ({holder}). Stop it, and disable its service", code="locked")


def is_primary(spool: Spool, location: str) -> bool:
    if not spool.log.exists():
        return False
    with spool.open_log() as log:
        return Copy.of(spool, log).could_be(Repository.open(location).timelines[-1].owner.writer)


def _require_fit_to_stand_by(spool: Spool, location: str) -> None:
    """Before its schedd is stopped."""
    if spool.log.exists() and not spool.is_standby:
        destination = Destination(Configured(spool.directory, spool.settings.knobs), spool.log, assume_stopped=False)
        require_nothing_of_its_own(Repository.open(location), destination)
    else:
        Repository.open(location)


def _require_repository(location: str) -> None:
    try:
        Repository.open(location)
    except JobQueueError as error:
        if not is_unreachable(error):
            raise
        way_out = "If it is lost for good, run `jobqueue protect --off --allow-unreachable`, and protect this host anew"
        raise RefusedError(f"{error}. {way_out}", code=error.code) from None
