r"""An ad in memory is one bytes object: ``MYTYPE TARGETTYPE``, then ``\nNAME VALUE`` for each change, oldest first.

An empty value is a deletion. Replay only has to append, and nothing is parsed until it is asked for.
"""

import re
from itertools import filterfalse

from jobqueue.classad import syntax

JOB_TYPES = b"Job Machine"
TYPE_NAMES = frozenset((b"mytype", b"targettype"))
_TYPE_LINES = [b"\n" + name for name in TYPE_NAMES]
_NAME = re.compile(rb"\n[^ ]*+")
_BLANK = ord(" ")

# By lower-case name: the name as first spelled, and the value.
Attributes = dict[bytes, tuple[bytes, bytes]]


def types(ad: bytes) -> bytes:
    return ad.partition(b"\n")[0]


def lookup(ad: bytes, name: bytes) -> bytes | None:
    """The value of a lower-case name."""
    found = ad.lower().rfind(b"\n" + name + b" ")
    if found >= 0:
        return ad[found + len(name) + 2 :].partition(b"\n")[0] or None
    return attributes(ad).get(name, (None, None))[1] if name in TYPE_NAMES else None


def attributes(ad: bytes) -> Attributes:
    """All of an ad's own attributes, those that its types imply included."""
    if not ad:
        return {}
    head, *changes = ad.split(b"\n")
    my_type = head.partition(b" ")[0]
    implied = [] if my_type == b"(empty)" else [b"MyType " + syntax.quote(my_type)]
    if my_type.lower() == b"job":
        implied.append(b'TargetType "Machine"')
    return _folded(implied + changes)


def overlaid(job: bytes, cluster: bytes) -> Attributes:
    return attributes(cluster) | attributes(job)


def deduplicated(ad: bytes) -> bytes:
    """The same ad without what was overwritten or deleted."""
    names = _NAME.findall(ad.lower())
    distinct = set(names)
    if len(distinct) == len(names) and ad[-1] != _BLANK and ad.find(b" \n") < 0:
        return ad
    head, *changes = ad.split(b"\n")
    spellings = _NAME.findall(ad)
    if len(set(spellings)) == len(distinct) and distinct.isdisjoint(_TYPE_LINES):
        last = dict(zip(spellings, changes, strict=True)).values()
        # An attribute that is deleted and set again moves to the end, which only the slow way does.
        if (deletions := {change for change in changes if change[-1] == _BLANK}).issubset(last):
            return b"\n".join([head, *filterfalse(deletions.__contains__, last)])
    kept = _folded(changes)
    # Deleting an implied attribute leaves nothing else to show for it.
    gone = [name + b" " for name in sorted(TYPE_NAMES) if name not in kept and b"\n" + name in distinct]
    return b"\n".join([head, *map(b" ".join, kept.values()), *gone])


def _folded(changes: list[bytes]) -> Attributes:
    found: Attributes = {}
    for change in changes:
        name, _, value = change.partition(b" ")
        lower = name.lower()
        if not value:
            found.pop(lower, None)
        elif lower in found:
            found[lower] = (found[lower][0], value)
        else:
            found[lower] = (name, value)
    return found
