"""Keeping Ctrl-C out of the store's own work, so that it never leaves a lock taken or an index half changed.

Python runs a signal's handler in the main thread, between any two steps. While that thread is in a call of the store,
each handler is wrapped. A signal that finds a protected function on the stack waits for the end of the call, or for a
wait within it.
"""

import _signal  # type: ignore[import-not-found]  # `signal` makes an enum of each handler, which takes ten times as long
import sys
from collections.abc import Callable
from functools import wraps
from threading import get_ident, main_thread
from types import CodeType, FrameType
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGALRM)
_protected: set[CodeType] = set()
_handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
_deferred: list[int] = []
_depth = 0


def protected(function: Function) -> Function:
    """For one that calls ``begin`` and ``end`` itself."""
    _protected.add(function.__code__)
    return function


def uninterrupted(function: Function) -> Function:
    @wraps(function)
    @protected
    def run(*arguments: Any, **options: Any) -> Any:
        if get_ident() != main_thread().ident:
            return function(*arguments, **options)
        begin()
        try:
            return function(*arguments, **options)
        finally:
            end()

    return cast(Function, run)


def begin() -> None:
    global _depth
    if get_ident() != main_thread().ident:
        return
    for number in () if _depth else _SIGNALS:
        if callable(handler := _signal.getsignal(number)) and handler is not _on_signal:
            _handlers[number] = handler
            _signal.signal(number, _on_signal)
    _depth += 1


def end() -> None:
    global _depth
    if get_ident() != main_thread().ident:
        return
    _depth -= 1
    for number in () if _depth else _handlers:
        if _signal.getsignal(number) is _on_signal:  # or the program has set another meanwhile
            _signal.signal(number, _handlers[number])
    if _deferred and not _is_protected(sys._getframe(2)):
        deliver()


def deliver_unless_nested() -> None:
    """A call that is part of another leaves that to the end of the other."""
    if _deferred and not _is_protected(sys._getframe(2)):
        deliver()


def deliver() -> None:
    """Call this where an exception does no harm."""
    while _deferred and get_ident() == main_thread().ident:
        number = _deferred.pop(0)
        _handlers[number](number, sys._getframe(1))


def _on_signal(number: int, frame: FrameType | None) -> None:
    if _is_protected(frame):
        _deferred.append(number)
    else:
        _handlers[number](number, frame)


def _is_protected(frame: FrameType | None) -> bool:
    while frame and frame.f_code not in _protected:
        frame = frame.f_back
    return frame is not None
