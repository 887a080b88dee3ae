"""Would the guard let this schedd start again? Its script tells with which repository and flags it asks."""

import re
import shlex
from contextlib import suppress

from jobqueue.errors import JobQueueError, UnreadableError
from jobqueue.repository_links import Link, links_in
from jobqueue.spool.layout import Spool
from jobqueue.text import to_text

_CALL = re.compile(r"(?m)^[^#\n]*?\S\s+guard\s+(.*?)\s--(?:\s|$)")
_LONGEST_SCRIPT = 64 << 10


def guards_refusal(spool: Spool) -> JobQueueError | None:
    if (words := _guards_words(spool)) is None:
        return None
    from jobqueue_tools.safety.other_copies import using_key_of  # these are slow to import
    from jobqueue_tools.safety.ownership import Overrides, Use, why_not
    from jobqueue_tools.safety.repository_facts import facts_for_a_start

    known = links_in(spool.directory)
    named = [word for word in words if "/" in word and "$" not in word][1:2]
    links = [link for link in known if link.location.rstrip("/") in (word.rstrip("/") for word in words)]
    if not (links := links or list(map(Link, named)) or known):
        return UnreadableError(f"{spool.settings.text('SCHEDD')} calls the guard, with a repository that is not known")
    for link in links:
        with using_key_of(link):
            facts = facts_for_a_start(spool, link.location)[0]
        if refusal := why_not(Use.START, facts, Overrides(allow_unreachable="--allow-unreachable" in words)):
            return refusal
    return None


def _guards_words(spool: Spool) -> list[str] | None:
    """Returns None if the schedd does not start through the guard."""
    if not spool.is_configured_here or not (program := spool.settings.path("SCHEDD")):
        return None
    try:
        with program.open("rb") as file:
            script = to_text(file.read(_LONGEST_SCRIPT))
    except FileNotFoundError:
        return None
    if not script.startswith("#!") or not (call := _CALL.search(script.replace("\\\n", " "))):
        return None
    with suppress(ValueError):
        return shlex.split(call[1])
    return []
