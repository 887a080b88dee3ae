"""What a promotion of this standby would meet."""

from collections.abc import Collection, Iterator

from jobqueue.errors import RefusedError
from jobqueue.log import keys
from jobqueue.model import kinds
from jobqueue.text import some_of
from jobqueue_replay.repository.hosts import Check, Forecast
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.mirroring.record import Record
from jobqueue_tools.readiness.checks import judged
from jobqueue_tools.safety.copied_jobs import CopiedJobs
from jobqueue_tools.safety.job_events import can_end_unlogged
from jobqueue_tools.safety.outcomes import NO_CREDENTIAL, Outcomes
from jobqueue_tools.transfer.plan import Plan

_PINGING_SECONDS = 5


def takeover_checks(plan: Plan, record: Record, master: Master) -> Iterator[Check]:
    missing = [one.path for one in plan.outcomes.lacks.files]
    fault: object = record.trouble or (missing and f"it lacks {some_of(missing, 4)}")
    yield judged(
        "copy", "it has the queue and its files", fault, "see `jobqueue status`, and `jobqueue backups status`"
    )

    held = plan.outcomes.held
    without = {key for key, hold in held.items() if hold.reason.startswith(NO_CREDENTIAL)}
    fault = without and f"{some_of(keys.ids(without))}: {held[min(without)].reason}"
    fix = "have the owner store it on the primary. A repository on S3 takes credentials only with --key-file"
    yield judged("credentials", "no waiting job lacks one", fault, fix)

    others = held.keys() - without
    fault = others and f"{some_of(keys.ids(others))} would be held, since {held[min(others)].reason}"
    yield judged("jobs", "none would be held for what this host lacks", fault, "mend that, or see the lines above")

    fault = "; ".join(str(check.message) for check in plan.checks if not check.ok)
    yield judged("capacity", "its schedd may keep all running jobs", fault, "then run `condor_reconfig`")
    yield _collector_check(master)


def _collector_check(master: Master) -> Check:
    fault = None
    try:
        master.ping_collector(_PINGING_SECONDS)
    except RefusedError as error:
        fault = f"it does not answer, or would refuse this schedd: {error}"
    fix = "see COLLECTOR_HOST here, ALLOW_ADVERTISE_SCHEDD there, and this host's token (`condor_token_request`)"
    return judged("collector", "it answers, and accepts this schedd", fault, fix)


def forecast_of(outcomes: Outcomes, jobs: CopiedJobs, gated: Collection[int]) -> Forecast:
    """It takes each event log to be whole, and to show nothing new."""
    running, able = set(jobs.running.keys), jobs.able_to_run
    dags = {dag.manager.key for dag in jobs.dags if dag.has_begun}
    runs = zip(jobs.running.keys, *jobs.running.integers("JobUniverse"), strict=True)
    may_end_unlogged = {key for key, universe in runs if can_end_unlogged(universe)}
    logged = {key for log in jobs.event_logs.values() for key in log.jobs} - may_end_unlogged
    universes = zip(able.keys, *able.integers("JobUniverse"), strict=True)
    unproved = {key for key, universe in universes if key in running or universe not in gated} - logged - dags
    unproved.difference_update(kinds.running_elsewhere(able).keys)
    reconnecting = {key: left for key, left in outcomes.reconnecting.items() if key not in outcomes.all_held}
    held = outcomes.all_held | (unproved - reconnecting.keys())
    return Forecast(
        reconnect=len(reconnecting),
        restart=len(running - reconnecting.keys() - held - dags),
        held=len(held),
        lease_left_s=min(map(int, reconnecting.values()), default=None),
    )
