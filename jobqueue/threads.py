"""Work that waits, on threads. Unlike an executor's, they do not keep the process from ending if a server hangs."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
WIDTH = 8


def started(work: Callable[[], Result]) -> Future[Result]:
    """The work runs in the caller's context, which has the encryption key."""
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future


def in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like ``map``, with the next few under way while one is being used."""
    waiting: deque[Future[Result]] = deque()
    for item in items:
        waiting.append(started(partial(work, item)))
        if len(waiting) >= WIDTH:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()
