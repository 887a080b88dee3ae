"""``submit``: new jobs from a user's ads, or submit description."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from jobqueue.arguments import argument
from jobqueue.classad import adfile, values
from jobqueue.classad.adfile import UserAd
from jobqueue.classad.types import Value
from jobqueue.errors import InvalidValueError, RefusedError
from jobqueue.log import keys
from jobqueue.log.keys import JobId
from jobqueue.model import codes, dependencies, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.spool import layout
from jobqueue.store import submission
from jobqueue.store.pending import CommittedState, PendingChanges
from jobqueue.store.transaction import Transaction
from jobqueue.text import some_of
from jobqueue_tools.editing import submit_files
from jobqueue_tools.editing.target import Outcome, Target, changing
from jobqueue_tools.users_files.events import append_submissions

# What a dump of another queue says about a job's life there, as against what its owner asked for. With some of these
# a schedd would take the job for finished, or for another's to run, and never start it.
_EARLIER_RUN = re.compile(
    "|".join([*submission.IDS, *lifecycle.CLAIM_ATTRIBUTES])
    + r"""|TotalSubmitProcs|CurrentHosts|OrigMaxHosts|ServerTime|AutoCluster(Id|Attrs)|JobSetId|OsUser
    |QDate|EnteredCurrentStatus|(Last|Initial)JobStatus|JobStatusOnRelease|JobFinishedHookDone|JobMaterialize\w+
    |JobQueue(Leaving|NotLast|Result)|TerminationPending|CompletionDate|Exit(Code|Signal|BySignal|Status|Reason)
    |JobCoreDumped|ToE|\w+EventLogged
    |Managed|ManagedManager|ManagedScratch|Routed(ToJobId|FromJobId|By)|RouteName
    |GridJob(Id|Status)|GridResourceUnavailableTime|LastRemoteStatusUpdate|JobLeaseExpiration|DelegatedProxyExpiration
    |(Last)?(Remove|Release|Vacate)Reason(Code|SubCode)?|LastHoldReason(Code|SubCode)?|JobCoolDownExpiration
    |Last(RemoteHost|RemoteHosts|RemotePool|RemoteWallClockTime|PublicClaimId|JobLeaseRenewal|MatchTime|VacateTime)
    |Last(RejMatchTime|RejMatchReason|RejMatchNegotiator|SuspensionTime|CheckpointTime)|FirstJobMatchDate
    |Job(Current(Start|Finish|Reconnect)\w*|LastStartDate|StartDate|RunCount|DisconnectedDate|CheckpointNumber)
    |Num(Ckpts(_RAW)?|Holds(ByReason)?|Job(Completions|Matches|Starts|Reconnects|CoolDowns)|Restarts|SystemHolds)
    |Num(Shadow(Starts|Exceptions)|Vacates\w*|(In|Out)putTransferStarts)|TotalSuspensions|WallClockCheckpoint
    |(Cumulative)?Remote(WallClockTime|UserCpu|SysCpu)|(Committed|Cumulative)(Slot|Suspension|Transfer)?Time
    |Activation\w*Duration|Bytes(Sent|Recvd)|(Recent)?Block(Read|Write)(s|Kbytes)|(Recent)?StatsLifetime\w*
    |Transfer(In|Out)(Queued|Started|Finished)|Transfer(In|Out)put(Stats|FileCounts)|SpooledOutputFiles
    |(Cpus|Memory|Disk|GPUs)Provisioned|CpusUsage|MachineAttr\w+[0-9]|MATCH_\w+|ScratchDirFileCount""",
    re.IGNORECASE | re.VERBOSE,
)
_OF_A_HOLD = ("jobstatus", "holdreason", "holdreasoncode", "holdreasonsubcode")


@dataclass
class Submitted(Outcome):
    dropped_attributes: list[str] = field(default_factory=list)  # of an earlier run


def submit_ads(target: Target, file: Path, owner: str | None, *, json_expressions: bool) -> Submitted:
    """Neighbouring ads with one ``ClusterId`` become one new cluster; any other ad is a cluster of its own."""
    if submit_files.is_dry_run(text := submit_files.text_of(file, owner and submit_files.owner_for(owner))):
        return _submit_dry_run(target, text, file, submit_files.owner_for(owner))
    if owner:
        raise InvalidValueError(f"ads name their own owners, so leave {argument('owner')} out")
    if not (ads := adfile.ads_in(text, file, json_expressions=json_expressions)):
        raise InvalidValueError(f"{file} holds no ad")
    return _submit(target, lambda _: ads, is_dump=True)


def submit_description(target: Target, file: Path, owner: str | None) -> Submitted:
    owner = submit_files.owner_for(owner)
    if submit_files.is_dry_run(text := submit_files.text_of(file, owner)):
        return _submit_dry_run(target, text, file, owner)
    return _submit(target, cache(partial(submit_files.expanded, text, file, owner, target.spool)), is_dump=False)


def _submit_dry_run(target: Target, text: str, file: Path, owner: str) -> Submitted:
    ads = submit_files.ads_of_dry_run(text, file, owner)
    outcome = _submit(target, lambda _: ads, is_dump=False)
    if (was := _integer(ads[0], "clusterid")) != (now := JobId.parse(outcome.jobs[0]).cluster):
        texts = (_text(ads[0], name) for name in ("out", "err", "args", "arguments", "userlog"))
        if any(str(was) in re.findall(r"\d+", os.path.basename(one)) for one in texts):
            outcome.warnings.append(
                f"the dry run has put {was} for any $(Cluster), and this is cluster {now}. Give the submit file itself"
            )
    return outcome


def _submit(target: Target, ads_for: Callable[[int], list[UserAd]], *, is_dump: bool) -> Submitted:
    """``ads_for`` is given the number of the first new cluster."""
    spool, outcome = target.spool, Submitted()
    create = not spool.log.exists() and not (spool.directory.exists() and any(spool.directory.iterdir()))
    if create and not target.dry_run:  # a bad ad must not leave a new, empty spool
        _add(ads_for, PendingChanges(CommittedState(State(), spool.settings)), Submitted(), is_dump=is_dump)
    with changing(target, outcome.warnings, create=create) as pending:
        jobs = _add(ads_for, pending, outcome, is_dump=is_dump)
        # Before any worker or schedd can have written of them.
        outcome.warnings += [] if is_dump or target.dry_run else append_submissions(jobs)
    return outcome


def _add(
    ads_for: Callable[[int], list[UserAd]], pending: PendingChanges, outcome: Submitted, *, is_dump: bool
) -> list[Ad]:
    ads, dropped = _without_routed_copies(ads_for(pending.free_cluster()), outcome.warnings), set[str]()
    for group in (list(group) for _, group in groupby(ads.items(), lambda item: _get(item[1], "clusterid") or item[0])):
        _require_self_contained([ad for _, ad in group], group[0][0], is_dump=is_dump)
        procs = [_as_new(ad, dropped) for _, ad in group]
        shared = {name: value for name, value in procs[0].items() if all(_has(ad, name, value) for ad in procs)}
        own = [{name: value for name, value in ad.items() if name not in shared} for ad in procs]
        outcome.jobs += map(str, Transaction(pending).submit(shared, procs=own))
    outcome.dropped_attributes = sorted(dropped, key=str.lower) if is_dump else []
    return list(filter(None, map(pending.job, map(keys.of_job, outcome.jobs))))


def _get(ad: UserAd, lower: str) -> Value | None:
    return next((values.encode(value) for name, value in ad.items() if name.lower() == lower), None)


def _has(ad: UserAd, name: str, value: object) -> bool:
    return name in ad and repr(ad[name]) == repr(value)


def is_of_an_earlier_run(name: str) -> bool:
    return _EARLIER_RUN.fullmatch(name) is not None or name.lower() in _OF_A_HOLD


def _as_new(ad: UserAd, dropped: set[str]) -> UserAd:
    """A job that was running or finished where it was dumped starts afresh. One that was held stays so."""
    status, kept = values.as_int(_get(ad, "jobstatus")), {}
    for name, value in ad.items():
        is_old_status = status != codes.HELD and name.lower() in _OF_A_HOLD
        if not (is_old_status or _EARLIER_RUN.fullmatch(values.checked_name(name))):
            kept[name] = value
        elif not (name.lower() == "jobstatus" and status == codes.IDLE):
            dropped.add(name)
    return kept


def _text(ad: UserAd, lower: str) -> str:
    return values.as_str(_get(ad, lower)) or ""


def _integer(ad: UserAd, lower: str) -> int | None:
    return values.as_int(_get(ad, lower))


def _without_routed_copies(ads: list[UserAd], warnings: list[str]) -> dict[int, UserAd]:
    """The ads by their numbers in the file. A routed job and its copy are one job, which will be routed again."""
    ids = {f"{_integer(ad, 'clusterid')}.{_integer(ad, 'procid')}" for ad in ads}
    sources = [_text(ad, "routedfromjobid") for ad in ads]
    if routed := sorted(ids.intersection(sources)):
        warnings.append(f"a job router's copies of {some_of(routed)} are left out, or those jobs would run twice")
    return {number: ad for number, ad in enumerate(ads, 1) if sources[number - 1] not in ids}


def _require_self_contained(cluster: list[UserAd], number: int, *, is_dump: bool) -> None:
    first, universe = cluster[0], _integer(cluster[0], "jobuniverse")
    size = _integer(first, "totalsubmitprocs") or 0
    made = max(_integer(ad, "jobmaterializenextprocid") or 0 for ad in cluster)
    is_dagman = (_text(first, "cmd") or "").endswith("condor_dagman") or _get(first, "dag_nodestotal")
    if universe == codes.SCHEDULER and is_dagman and _get(first, "clusterid") and is_dump:
        problem = "is a DAG's manager, which knows its nodes by their old ids"
    elif _integer(first, "dagmanjobid") is not None:
        problem = "is a node of a DAG, whose manager would not know it under a new id"
    elif _text(first, dependencies.AFTER.lower()):
        problem = "waits for other jobs, which it would not know under new ids"
    elif _text(first, "jobmaterializedigestfile") and (_get(first, "procid") is None or max(made, len(cluster)) < size):
        problem = "is from a factory, and the jobs that it had yet to make would be lost"
    elif any(map(_is_spooled, cluster)):
        problem = "is a spooled job's, whose files lie in the old spool"
    elif universe == codes.PARALLEL and len(cluster) < size:
        problem = f"is of a parallel job with {size} parts, of which the file has {len(cluster)}"
    else:
        return
    raise RefusedError(
        f"ad number {number} {problem}. It cannot work alone: use `jobqueue merge` on the spool that it came from",
        code="not-self-contained",
    )


def _is_spooled(ad: UserAd) -> bool:
    is_in_a_spool = any(_text(ad, name).endswith(layout.SANDBOX_SUFFIX) for name in ("iwd", "cmd"))
    return is_in_a_spool or _integer(ad, "holdreasoncode") == codes.HOLD_SPOOLING
