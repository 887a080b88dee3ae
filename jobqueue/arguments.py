"""Naming an argument in a message: as a Python caller writes it, unless a command line is listening."""

from collections.abc import Callable
from contextvars import ContextVar


def _as_keyword(name: str, value: object) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


spelling: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=_as_keyword)


def argument(name: str, value: object = None) -> str:
    """``argument("assume_stopped", True)`` is ``assume_stopped=True`` here, and ``--assume-stopped`` in a shell."""
    return spelling.get()(name, value)
