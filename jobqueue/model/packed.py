r"""How a state keeps an ad: one bytes object, ``MYTYPE TARGETTYPE`` and then ``\nNAME VALUE`` for each change.

Changes are oldest first, and an empty value is a deletion. So replay only has to append, and nothing is parsed until
it is asked for. That is what makes a replay faster than a schedd's. Nothing outside this folder may rely on it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import compress, filterfalse, groupby
from typing import Any

from jobqueue.classad import secrets, syntax
from jobqueue.classad.types import Attributes, Name, Value
from jobqueue.log import records
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.memo import Memo
from jobqueue.text import in_any_case, to_bytes, to_text

# An ad has these by its types, unless they are set or deleted.
IMPLIED_NAMES = frozenset(("mytype", "targettype"))

_IMPLIED_LINES = [b"\n" + name.encode() for name in sorted(IMPLIED_NAMES)]
IMPLIED_STARTS = frozenset(line + b" " for line in _IMPLIED_LINES)
_NAME = re.compile(rb"\n[^ ]*+")
_SECRET = re.compile(rb"\n%s.*" % secrets.ATTRIBUTE_PATTERN, re.IGNORECASE)
_SETTING_OF_NOTHING = records.pattern(rb"(?m)^<set>( \S+ \S+) $")
_BLANK = ord(" ")
_NO_TYPES = b"(empty) (empty)"
# In lower case.
LINE_STARTS = Memo[Name, bytes](lambda name: b"\n" + to_bytes(name).lower() + b" ", most=4096)


def types(ad: bytes) -> bytes:
    return ad.partition(b"\n")[0]


def lookup(ad: bytes, lowered: bytes, name: Name) -> Value | None:
    """``lowered`` is the ad in lower case."""
    start = LINE_STARTS[name]
    if (found := lowered.rfind(start)) >= 0:
        end = ad.find(b"\n", found := found + len(start))
        return (ad[found:end] if end >= 0 else ad[found:]) or None  # type: ignore[return-value]
    if start in IMPLIED_STARTS and (implied := attributes(ad).get(name.lower())):
        return implied[1]
    return None


def attributes(ad: bytes) -> Attributes:
    """All of an ad's own attributes, those that its types imply included."""
    if not ad:
        return {}
    return _folded(_with_implied(ad))


def long_form(own: bytes, shared: bytes) -> bytes:
    """``NAME = VALUE`` and a newline for each attribute of a job but the secrets."""
    lines = dict(map(_LONG_LINES.__getitem__, _with_implied(shared))) if shared else {}
    changes = dict(map(_LONG_LINES.__getitem__, _with_implied(own)))
    lines.update(compress(changes.items(), changes.values()))
    return b"".join(lines.values())


def rendered(ad: bytes, lines: Mapping[bytes, tuple[Name, str]]) -> dict[Name, str]:
    """What ``lines`` makes of each attribute's ``NAME VALUE``: its name in lower case, and a text or none."""
    changes = _with_implied(ad) if ad else []
    if len(found := dict(map(lines.__getitem__, changes))) < len(changes):  # the first spelling of a name stays
        found = dict(lines[to_bytes(name) + b" " + value] for name, value in _folded(changes).values())
    return found if all(found.values()) else {name: text for name, text in found.items() if text}


def is_secret(change: bytes) -> bool:
    return _SECRET.match(b"\n" + change) is not None


def deleted_names(ad: bytes) -> set[Name]:
    return {_names(change[:-1])[0] for change in ad.split(b"\n") if change.endswith(b" ")}


def without_secrets(ad: bytes) -> bytes:
    return _SECRET.sub(b"", ad)


def deduplicated(ad: bytes) -> bytes:
    """The same ad without what was overwritten or deleted. Compactions need the shortcuts."""
    names = _NAME.findall(ad.lower())
    distinct = set(names)
    if len(distinct) == len(names) and ad[-1] != _BLANK and ad.find(b" \n") < 0:
        return ad
    head, *changes = ad.split(b"\n")
    spellings = _NAME.findall(ad)
    if len(set(spellings)) == len(distinct) and distinct.isdisjoint(_IMPLIED_LINES):
        last = dict(zip(spellings, changes, strict=True)).values()
        # An attribute that is deleted and set again moves to the end, which only the slow way does.
        if (deletions := {change for change in changes if change[-1] == _BLANK}).issubset(last):
            return b"\n".join([head, *filterfalse(deletions.__contains__, last)])
    kept = _folded(changes)
    # Deleting an implied attribute leaves nothing else to show for it.
    gone = [line[1:] + b" " for line in _IMPLIED_LINES if line in distinct and line[1:].decode() not in kept]
    return b"\n".join([head, *(to_bytes(name) + b" " + value for name, value in kept.values()), *gone])


def as_records(key: Key, ad: bytes) -> Records:
    """The records that build an ad."""
    lines = records.create(key, ad.replace(b"\n", b"\n%s %s " % (records.SET_ATTRIBUTE, key)))
    if lines.find(b" \n") < 0:
        return lines
    return Records(_SETTING_OF_NOTHING.sub(records.DELETE_ATTRIBUTE + rb"\1", lines))


def picked(ad: bytes, names: tuple[Name, ...]) -> Attributes:
    return _folded(_finder(names, rb"\n((?:%s) .*+)")(ad))


def setting_any(ads: Iterable[bytes], names: tuple[Name, ...]) -> Iterator[object]:
    return map(_finder(names, rb"\n(?:%s) "), ads)


def only(ad: bytes, names: tuple[Name, ...]) -> bytes:
    """An ad of no type, with the changes to these attributes."""
    return b"".join([_NO_TYPES, *_finder(names, rb"\n(?:%s) .*+")(ad)])


def changed(ad: bytes, changes: Mapping[Name, Value | None]) -> bytes:
    return b"\n".join([ad, *(to_bytes(name) + b" " + (value or b"") for name, value in changes.items())])


def columns(ads: list[bytes], names: tuple[Name, ...]) -> dict[Name, list[Value]]:
    """For each of these lower-case names that any of the ads has, each ad's own value, or an empty one."""
    find = _finder(names, rb"\n(%s) (.*+)")
    rows = list(map(dict, map(find, ads)))
    spellings = set[bytes]().union(*rows)
    if len(set(map(bytes.lower, spellings))) < len(spellings):
        rows = [{name.lower(): value for name, value in find(ad)} for ad in ads]
        spellings = set(map(bytes.lower, spellings))
    return {to_text(name.lower()): [row.get(name, b"") for row in rows] for name in spellings}


@lru_cache(maxsize=64)
def _finder(names: tuple[Name, ...], template: bytes) -> Callable[[bytes], list[Any]]:
    words = sorted(to_bytes(name).lower() for name in names)
    # Most lines are ruled out by two letters, and the rest try only the names with their first.
    first, second = (re.escape(b"".join((word + b"  ")[at : at + 1] for word in words)) for at in (0, 1))
    choices = (
        b"%s(?i:%s)" % (in_any_case(letter), b"|".join(re.escape(word[1:]) for word in group))
        for letter, group in groupby(words, lambda word: word[:1])
    )
    ahead = b"(?=[%s][%s])" % (first + first.upper(), second + second.upper())
    return re.compile(template % (b"%s(?:%s)" % (ahead, b"|".join(choices)))).findall


def _with_implied(ad: bytes) -> list[bytes]:
    changes = ad.split(b"\n")
    changes[:1] = _implied_by(changes[0])
    return changes


@lru_cache(maxsize=64)
def _implied_by(head: bytes) -> tuple[bytes, ...]:
    my_type = head.partition(b" ")[0]
    implied = () if my_type == b"(empty)" else (b"MyType " + syntax.quote(my_type),)
    return (*implied, b'TargetType "Machine"') if my_type.lower() == b"job" else implied


def _long_line(change: bytes) -> tuple[bytes, bytes]:
    """The name in lower case, and its line or none."""
    name, _, value = change.partition(b" ")
    return name.lower(), b"%s = %s\n" % (name, value) if value and not is_secret(change) else b""


_LONG_LINES = Memo(_long_line, most=1024)


def _folded(changes: list[bytes]) -> Attributes:
    found: Attributes = {}
    for change in changes:
        spelled, _, value = change.partition(b" ")
        lower, name = _names(spelled)
        if not value:
            found.pop(lower, None)
        else:
            # Without a call of Value, which would cost a tenth of the time of `q -long`.
            found[lower] = (found[lower][0] if lower in found else name, value)  # type: ignore[assignment]
    return found


@lru_cache(maxsize=4096)
def _names(spelled: bytes) -> tuple[Name, Name]:
    return to_text(spelled.lower()), to_text(spelled)
