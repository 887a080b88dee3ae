"""The log's bytes as text, and text made safe to show."""

import re

MOST_NAMED = 8
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """Spell out control characters, and bytes that are not UTF-8."""
    return text if text.isprintable() else _UNPRINTABLE.sub(_spelled_out, text)


def _spelled_out(found: re.Match[str]) -> str:
    code = ord(found[0])
    return f"\\x{code & 0xFF:02x}" if code < 0x100 or 0xDC80 <= code <= 0xDCFF else f"\\u{code:04x}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def some_of(items: list[str], most: int = MOST_NAMED, *, of: int | None = None) -> str:
    """``of`` is how many there are, if ``items`` are only the first."""
    more = (len(items) if of is None else of) - most
    return ", ".join(items[:most]) + (f" and {more:,} more" if more > 0 else "")


def in_any_case(name: bytes) -> bytes:
    """A pattern. `re` passes over an alternative at once only if its first character is given without a flag."""
    return b"[%s](?i:%s)" % (re.escape(name[:1].lower() + name[:1].upper()), re.escape(name[1:]))


def size_in_words(number: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if number < 1024:
            return f"{number:.0f} {unit}" if unit == "bytes" else f"{number:.1f} {unit}"
        number /= 1024
    return f"{number:.1f} TiB"
