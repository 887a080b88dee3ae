"""Finding what waits for review: held jobs, paused factories, and jobs that the site's policy has removed meanwhile."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from jobqueue.classad import syntax, values
from jobqueue.history_format.records import Warn
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, kinds, review
from jobqueue.model.ad import Ad
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.state import State
from jobqueue.spool.layout import Spool
from jobqueue_tools.daemons.reconnects import reconnected_in
from jobqueue_tools.reviewing.advice import ADVICE, FACTORY
from jobqueue_tools.reviewing.report import Case
from jobqueue_tools.safety.lost_jobs import taken_by_the_site
from jobqueue_tools.selection import is_owned_by

_OURS = re.compile(r"jobqueue(?: \w+)?: ")
_FACTORY_WAS_MOVED = "it was given to "


@dataclass(frozen=True)
class Waiting:
    ad: Ad  # a job, or a factory's cluster
    why: str
    evidence: str

    @property
    def id(self) -> str:
        return str(keys.cluster_number(self.ad.key)) if self.is_factory else self.ad.key.decode()

    @property
    def is_factory(self) -> bool:
        return keys.is_cluster(self.ad.key)

    @property
    def is_removed(self) -> bool:
        return not self.is_factory and self.ad.status == codes.REMOVED

    @property
    def was_on_hold(self) -> bool:
        return not self.is_factory and self.ad.status == codes.HELD and bool(review.earlier_hold(self.ad))

    def is_among(self, ids: set[tuple[int, int | None]]) -> bool:
        cluster, proc = keys.numbers(self.ad.key)
        return (cluster, None) in ids or (cluster, proc) in ids

    def case(self) -> Case:
        return Case(
            job=self.id,
            owner=self.ad.string("Owner"),
            why=self.why,
            evidence=self.evidence,
            advice=ADVICE[self.why].for_administrator,
            removed=self.is_removed,
        )


def waiting_in(state: State, spool: Spool, warn: Warn) -> tuple[list[Waiting], list[Key]]:
    """The second list has the jobs that will wait only if they cannot reconnect."""
    marked = review.marked_jobs(state)
    held, reconnecting = list[Waiting](), list[Key]()
    for job in filter(review.waits, marked):
        if kinds.has_process(job.status, job.integer("CurrentHosts")):
            reconnecting.append(job.key)
        else:
            held.append(Waiting(job, review.cause(job), _reason(job, "HoldReason", "PeriodicHoldReason")))
    if reconnecting and spool.is_configured_here and (shadow_log := spool.settings.path("SHADOW_LOG")):
        reconnecting = sorted(set(reconnecting) - reconnected_in(shadow_log), key=keys.numbers)
    for job in taken_by_the_site(marked, spool, warn):
        reason = _reason(job, "HoldReason", "LastHoldReason")
        held.append(Waiting(job, review.cause(job), f"{reason}. SYSTEM_PERIODIC_REMOVE has removed it since"))
    found = [*held, *_paused_factories(state)]
    return sorted(found, key=lambda one: keys.numbers(one.ad.key)), reconnecting


def selected(waiting: list[Waiting], names: list[str], constraint: str | None, causes: set[str]) -> list[Waiting]:
    """A parallel job's nodes come together."""
    ids, owners = set(keys.ids_among(names)), [name for name in names if not keys.job_or_cluster(name)]
    expression = None if constraint is None else syntax.expression(constraint)
    chosen = {
        one.ad.key
        for one in waiting
        if not names or one.is_among(ids) or any(is_owned_by(one.ad, owner) for owner in owners)
        if not causes or one.why in causes
        if expression is None or values.is_true(one.ad.evaluated(expression))
    }
    parallel = {keys.cluster_of(one.ad.key) for one in waiting if one.ad.key in chosen and kinds.is_parallel(one.ad)}
    return [one for one in waiting if one.ad.key in chosen or keys.cluster_of(one.ad.key) in parallel]


def _reason(job: Ad, *attributes: str) -> str:
    return _OURS.sub("", next(filter(None, map(job.string, attributes)), ""), count=1)


def _paused_factories(state: State) -> Iterator[Waiting]:
    for factory in unfinished_factories(state):
        if factory.paused and _OURS.match(factory.ad.string("JobMaterializePauseReason") or ""):
            reason = _reason(factory.ad, "JobMaterializePauseReason")
            why = review.Why.MOVED if reason.startswith(_FACTORY_WAS_MOVED) else FACTORY
            yield Waiting(factory.ad, why, f"this factory is paused: {reason}")
