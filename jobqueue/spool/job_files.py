"""The files in a spool that the jobs of a queue rely on."""

from jobqueue.classad import values
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model import codes, lifecycle
from jobqueue.model.factories import factory_of, unfinished_factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool import layout


def sandboxed_jobs(state: State) -> dict[Key, str]:
    """The jobs that run from a sandbox of their own, and its path in the log."""
    table = JobTable(state, keys.jobs_among(state.keys_mentioning(layout.SANDBOX_SUFFIX.encode() + b'"')))
    paths = zip(table.keys, map(values.as_str, table.raw("Iwd")[0]), strict=True)
    return {key: path for key, path in paths if path and path.endswith("/" + layout.sandbox_of(*keys.numbers(key)))}


def spooled_paths(state: State) -> dict[str, str]:
    """The sandboxes and factory files that the queue relies on: their places in a spool, and their paths in the log."""
    found = {layout.sandbox_of(*keys.numbers(key)): path for key, path in sandboxed_jobs(state).items()}
    for factory in unfinished_factories(state):
        for path in filter(None, (factory.digest, factory.items)):
            found[layout.factory_file(factory.cluster, path)] = path
    return found


def is_needed(state: State, place: str, path: str) -> bool:
    """Would it be a loss if one of the ``spooled_paths`` were not there? Not if it is yet to come, or about to go."""
    owner = layout.owner_of(place)
    if owner is None or owner not in state or not path.endswith("/" + place):
        return False
    if not keys.is_job(owner):
        return (factory := factory_of(state.ad(owner))) is not None and factory.unfinished
    job = state.job(owner)
    return not (job.status == codes.REMOVED or lifecycle.is_waiting_for_input(job) or lifecycle.may_leave(job))
