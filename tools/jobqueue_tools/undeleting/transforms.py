"""A schedd applies its submit transforms to every new job, and a removed one has had them already."""

from collections import defaultdict
from collections.abc import Mapping

from jobqueue.classad import syntax
from jobqueue.classad.types import Name, Value
from jobqueue.classad.values import UNDEFINED
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.model.replay import replay
from jobqueue.model.state import State
from jobqueue.spool import layout
from jobqueue.spool.accounts import JobAccounts
from jobqueue.spool.layout import Spool
from jobqueue.text import to_bytes, to_text
from jobqueue_tools.daemons.site_tools import SiteTools, ToolError
from jobqueue_tools.undeleting.submit_file import gained_by, meant_for

_JOBS_FOR_A_CALL = 1000
_OF_THE_NEW_JOB = ("otherjobremoverequirements", "jobstatus", "holdreason", "holdreasoncode", "holdreasonsubcode")


def undo_transforms(
    new: Mapping[Key, Key], past: State, spool: Spool, tools: SiteTools, accounts: JobAccounts
) -> dict[Key, str]:
    """Set back what differs in the held stand-ins of removed jobs. Returns the old ids of those that could not be."""
    if not new:
        return {}
    with spool.open_log() as log:
        today = replay(log).state
    edits = defaultdict[tuple[str | None, Name, Value], list[Key]](list)
    for old, key in new.items():
        if key in today:
            was, now, (old_place, place) = past.job(old), today.job(key), map(_sandbox, (old, key))
            for name, value in (dict.fromkeys(gained_by(now, was), UNDEFINED) | meant_for(was)).items():
                meant = Value(value.replace(old_place, place))
                if name.lower() not in _OF_THE_NEW_JOB and not _is_same(now.value(name), meant):
                    edits[accounts.of(was), name, meant].append(old)
    failed = dict[Key, str]()
    for (owner, name, value), jobs in edits.items():
        for start in range(0, len(jobs), _JOBS_FOR_A_CALL):
            some = jobs[start : start + _JOBS_FOR_A_CALL]
            try:
                tools.run_as(
                    owner, ["condor_qedit", *(new[old].decode() for old in some), f"{name}={to_text(value)}"], b""
                )
            except ToolError as error:
                failed |= dict.fromkeys(some, f"the site's transforms have changed its {name} again: {error}")
    return failed


def _sandbox(job: Key) -> bytes:
    return to_bytes(layout.sandbox_of(*keys.numbers(job)))


def _is_same(one: Value, other: Value) -> bool:
    """condor_submit spells an expression in its own way."""
    return one == other or syntax.unparsed(syntax.tree(one)) == syntax.unparsed(syntax.tree(other))
