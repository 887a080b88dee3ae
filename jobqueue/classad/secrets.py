"""Which attributes are secrets. A claim id lets its holder take over an execute slot."""

import re
from collections.abc import Iterable
from functools import lru_cache

from jobqueue.classad.types import Name, Value
from jobqueue.text import printable, to_text

_NAMES = rb"claimids?|claimidlist|childclaimids|capability|transferkey|_condor_priv\S*"
_NAME = re.compile(_NAMES.decode(), re.IGNORECASE)
# Damage can take a secret's name away, so what looks like its value is hidden too.
_CLAIM_ID = re.compile(rb'"<[^>\n]*+>#\d++#\d++#(?!\.\.\.")')
# The start of ``NAME VALUE`` for a secret, to be matched without regard to letter case.
ATTRIBUTE_PATTERN = rb"(?:(?:%s) |[^ ]++ %s)" % (_NAMES, _CLAIM_ID.pattern)
_IN_DAMAGE = re.compile(rb"(?:%s)\s|\d\.-2\s+\S+\s|>#\d|#\[|(?=[0-9a-f]{16})" % _NAMES, re.IGNORECASE)
_SHOWN_BYTES = 200


@lru_cache(maxsize=4096)
def is_secret(name: Name) -> bool:
    return _NAME.fullmatch(name) is not None


def is_claim_id(value: Value | None) -> bool:
    return value is not None and _CLAIM_ID.match(value) is not None


def claim_ids_among(found: Iterable[Value]) -> set[Value]:
    return set(filter(_CLAIM_ID.match, found))


def shown(line: bytes) -> str:
    """A line of the log that may be damaged, fit for a message."""
    line = re.sub(rb"\0{4,}", lambda zeros: b"<%d zero bytes>" % len(zeros[0]), line.removesuffix(b"\n"))
    if secret := _IN_DAMAGE.search(line, 0, 2 * _SHOWN_BYTES):
        line = line[: secret.end()] + b"<hidden>"
    return printable(to_text(line[:_SHOWN_BYTES])) + ("..." if len(line) > _SHOWN_BYTES else "")
