"""``submit``: new jobs from a user's ads."""

from itertools import groupby

from jobqueue.classad import values
from jobqueue.classad.adfile import UserAd
from jobqueue.model import codes, lifecycle, submission
from jobqueue.model.state import State
from jobqueue.store.pending import CommittedState, PendingChanges
from jobqueue.store.transaction import Transaction
from jobqueue_tools.editing.target import Outcome, Target, changing

# What a dump of another queue says about a job's life there.
_OF_ANOTHER_LIFE = {
    *submission.IDS,
    *map(str.lower, lifecycle.CLAIM_ATTRIBUTES),
    *"totalsubmitprocs currenthosts servertime autoclusterid autoclusterattrs jobsetid".split(),
    *"jobfinishedhookdone enteredcurrentstatus lastjobstatus qdate".split(),
}


def submit(target: Target, ads: list[UserAd]) -> Outcome:
    """Neighbouring ads with one ``ClusterId`` become one new cluster; any other ad is a cluster of its own."""
    outcome, directory = Outcome(), target.spool.directory
    create = not directory.exists() or not any(directory.iterdir())
    clusters = [
        [_as_new(ad) for _, ad in group]
        for _, group in groupby(enumerate(ads), lambda item: _get(item[1], "clusterid") or item[0])
    ]
    if create and not target.dry_run:  # a bad ad must not leave a new, empty spool
        for procs in clusters:
            Transaction(PendingChanges(CommittedState(State()))).submit(procs[0], procs=procs)
    with changing(target, outcome.warnings, create=create) as pending:
        for procs in clusters:
            shared = {name: value for name, value in procs[0].items() if all(_has(ad, name, value) for ad in procs)}
            own = [{name: value for name, value in ad.items() if name not in shared} for ad in procs]
            outcome.jobs += map(str, Transaction(pending).submit(shared, procs=own))
    return outcome


def _get(ad: UserAd, lower: str) -> bytes | None:
    return next((values.encode(value) for name, value in ad.items() if name.lower() == lower), None)


def _has(ad: UserAd, name: str, value: object) -> bool:
    return name in ad and repr(ad[name]) == repr(value)


def _as_new(ad: UserAd) -> UserAd:
    """A job that was running or finished where it was dumped starts afresh."""
    dropped = _OF_ANOTHER_LIFE | (set() if _get(ad, "jobstatus") == values.encode(codes.HELD) else {"jobstatus"})
    return {
        name: value
        for name, value in ad.items()
        if (lower := values.checked_name(name).lower()) not in dropped and not lower.startswith("jobmaterialize")
    }
