"""``ALTERNATE_JOB_SPOOL``: an expression over a job, whose value takes the spool's place for that job's sandbox."""

import os

from jobqueue.classad import syntax, values
from jobqueue.errors import ExpressionError
from jobqueue.log.keys import Key
from jobqueue.memo import map_distinct
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.settings import Settings

KNOB = "ALTERNATE_JOB_SPOOL"


def alternate_spools(state: State, settings: Settings) -> dict[Key, str]:
    """The alternate spool of each job that has one. Like a schedd, this ignores an expression that gives no string."""
    try:
        expression = syntax.expression(text) if (text := settings.text(KNOB)) else None
    except ExpressionError:
        expression = None
    if expression is None:
        return {}
    table = JobTable(state)
    roots = zip(table.keys, map_distinct(values.as_str, table.evaluate(expression)[0]), strict=True)
    return {job: os.path.normpath(root) for job, root in roots if root and root.startswith("/")}
