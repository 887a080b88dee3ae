r"""An ad in memory is one bytes object: ``MYTYPE TARGETTYPE``, then ``\nNAME VALUE`` for each change, oldest first.

An empty value is a deletion. Replay only has to append, and nothing is parsed until it is asked for.
"""

from jobqueue import syntax

JOB_TYPES = b"Job Machine"
TYPE_NAMES = frozenset((b"mytype", b"targettype"))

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


def squeezed(ad: bytes) -> bytes:
    """The same ad without what was overwritten or deleted."""
    head, *changes = ad.split(b"\n")
    deletes = ad.endswith(b" ") or b" \n" in ad
    if not deletes and len({change.partition(b" ")[0].lower() for change in changes}) == len(changes):
        return ad
    kept = _folded(changes)
    # Deleting an implied attribute leaves nothing else to show for it.
    gone = [name + b" " for name in sorted(TYPE_NAMES) if name not in kept and b"\n" + name + b" " in ad.lower()]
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
