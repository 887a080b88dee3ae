"""How long work tells a user interface how far it is. With no listener, it costs nothing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]


@contextmanager
def _unheard(description: str, total: int) -> Iterator[Advance]:
    yield lambda amount: None


listener: ContextVar[Callable[[str, int], AbstractContextManager[Advance]]] = ContextVar("listener", default=_unheard)


def task(description: str, total: int) -> AbstractContextManager[Advance]:
    return listener.get()(description, total)


def stop_telling() -> None:
    listener.set(_unheard)
