"""Judging many values at once, by their shapes: what is left when strings and numbers are blanked out.

A workflow site's jobs each have expressions of their own, but these differ only in their literals.
"""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import compress

from jobqueue.classad import syntax

_NUMBER = re.compile(rb"[1-9](?<![0-9].)[0-9]*+")  # after a leading zero, an 8 is an error
# A quoted name or a comment can hold a quote, and the parser reads the argument of these two functions itself.
_DEPENDS_ON_LITERALS = re.compile(rb"'|/[/*]|(?i:abstime|reltime)")
_BACKSLASH = ord("\\")
_LONGEST_KEPT = 4096


def is_sound(value: bytes) -> bool:
    """Valid, and within what every schedd can read."""
    return syntax.is_valid(value) and not (syntax.is_too_deep(value) or syntax.is_too_long_a_chain(value))


def are_sound(values: Collection[bytes]) -> bool:
    """Exactly ``all(map(is_sound, values))``, for values without a newline."""
    plain = [value for value in values if _BACKSLASH not in value and len(value) < _LONGEST_KEPT]
    text = b"\n".join(plain)
    parts = text.split(b'"')
    shapes = _NUMBER.sub(b"1", b'""'.join(parts[::2])).split(b"\n")
    # A quote that is not closed takes the end of its line along, or leaves an even number of parts.
    if len(shapes) != len(plain) or not len(parts) % 2 or b"\0" in text:
        return all(map(is_sound, values))
    proven = compress(plain, map(_is_sound_shape, shapes))
    return all(map(is_sound, set(values).difference(proven)))


@lru_cache(maxsize=16384)
def _is_sound_shape(shape: bytes) -> bool:
    """Returns False also where the shape does not tell."""
    return not _DEPENDS_ON_LITERALS.search(shape) and is_sound(shape)
