"""Sharing work with forked helpers. One may be absent or die, and then its items are done here.

This is not a ``ProcessPoolExecutor``, which waits for ever if a worker is killed while it sends a large result.
"""

import gc
import os
import pickle
import select
import signal
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn, TypeVar

from jobqueue import progress

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[Any], Any]

_ITEMS_AHEAD = 3
_is_allowed = False
_cores_in_use = threading.Lock()  # by one map. Any other meanwhile, and any in a helper, works alone


def allow_forking(allowed: bool = True) -> None:
    """Let long reads fork a helper, while this process has one thread. They then take about two thirds as long."""
    global _is_allowed
    _is_allowed = allowed


def shared_map(work: Callable[[Item], Result], items: Iterable[Item], *, at_once: int = 1) -> Iterator[Result]:
    """Like ``map``, for work that changes nothing. One helper works ahead, and what it has no time for is done here.

    Long work can have more helpers ``at_once``, up to one for each core. This process then only hands the items out.
    """
    if not _cores_in_use.acquire(blocking=False):
        yield from map(work, items)
        return
    with ExitStack() as held:
        held.callback(_cores_in_use.release)
        team = _kept.get()
        if not team or not team.can_do(work):
            team = _Team([work], held)
        team.grow_to(at_once)
        waiting = deque[_Task]()
        for task in team.tasks(work, items, is_long=at_once > 1):
            waiting.append(task)
            # One at a time, so that the helper gets a new item for each result that is used.
            if not waiting[0].helper or len(waiting) > 2 * _ITEMS_AHEAD * at_once:
                yield waiting.popleft().outcome()
        while waiting:
            yield waiting.popleft().outcome()


@contextmanager
def keeping_helpers(*works: Work) -> Iterator[None]:
    """Meanwhile the first map's helpers serve the others too. A later fork would be as large as this process has grown.

    They do any work that can be pickled, and ``works``, which must rely on nothing that changes meanwhile.
    """
    with ExitStack() as held:
        if works or not _kept.get():
            held.callback(_kept.reset, _kept.set(_Team(list(works), held)))
        yield


@dataclass
class _Task:
    do: Callable[[], Any]
    helper: "_Helper | None" = None  # until it has answered
    result: list[Any] = field(default_factory=list)  # empty after a failure, which is met again in ``outcome``

    def outcome(self) -> Any:
        while self.helper:
            self.helper.take_answer()
        return self.result[0] if self.result else self.do()


class _Team:
    def __init__(self, works: list[Work], held: ExitStack) -> None:
        self._works, self._held, self.helpers = works, held, list[_Helper]()

    def can_do(self, work: Work) -> bool:
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            return work in self._works or bool(pickle.dumps(work))
        return False

    def grow_to(self, size: int) -> None:
        with suppress(OSError):
            while len(self.helpers) < size and _may_fork(len(self.helpers)):
                self.helpers.append(helper := _Helper(self._works))
                self._held.callback(helper.dismiss)

    def tasks(self, work: Work, items: Iterable[Any], *, is_long: bool) -> Iterator[_Task]:
        """If making an item fails, that is the last task, so that the results before it still come."""
        known_as = self._works.index(work) if work in self._works else work
        try:
            for item in items:
                task = _Task(partial(work, item))
                if is_long and self.helpers and all(helper.backlog() for helper in self.helpers):
                    _has_answer([helper.line for helper in self.helpers], wait=True)
                idlest = min(self.helpers, key=_Helper.backlog, default=None)
                if not (idlest and idlest.backlog() < _ITEMS_AHEAD and idlest.take(task, known_as, item)):
                    task.result = _tried(task.do)
                yield task
        except Exception as error:
            yield _Task(partial(_fail, error))


_kept = ContextVar[_Team | None]("kept helpers", default=None)


class _Helper:
    """It answers in the order in which it is asked."""

    def __init__(self, works: list[Work]) -> None:
        self.line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._asked = deque[_Task]()
        with theirs:
            if not (pid := os.fork()):
                _serve(theirs, works)
        self._pid = pid

    def backlog(self) -> int:
        while self._asked and _has_answer([self.line], wait=False):
            self.take_answer()
        return len(self._asked)

    def take(self, task: _Task, work: int | Work, item: object) -> bool:
        if is_sent := _send(self.line, (work, item)):
            task.helper = self
            self._asked.append(task)
        return is_sent

    def take_answer(self) -> None:
        if (answer := _receive(self.line)) is None:
            self.line.close()  # for good: after a reset, earlier answers would still come, and to the wrong tasks
        for _ in range(1 if answer else len(self._asked)):
            task = self._asked.popleft()
            task.helper, task.result = None, pickle.loads(answer) if answer else []

    def dismiss(self) -> None:
        self.line.close()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


def _serve(line: socket.socket, works: list[Work]) -> NoReturn:
    def do(request: bytes) -> object:
        work, item = pickle.loads(request)
        return (works[work] if isinstance(work, int) else work)(item)

    try:
        gc.freeze()  # what the parent left for collecting must not close a descriptor that is ours by then
        # A writer's lock must die with the writer, and the parent's end must end this process.
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {line.fileno()}:
            with suppress(OSError):
                os.close(descriptor)
        progress.stop_telling()
        while (request := _receive(line)) and _send(line, _tried(partial(do, request))):
            pass
    finally:
        os._exit(0)


def _tried(do: Callable[[], Result]) -> list[Result]:
    with suppress(Exception):
        return [do()]
    return []


def _fail(error: Exception) -> NoReturn:
    raise error


def _send(line: socket.socket, message: object) -> bool:
    """A message goes in anonymous memory, so that neither side waits, and it comes whole or not at all."""
    with suppress(OSError), open(os.memfd_create("jobqueue"), "w+b") as memory:
        pickle.dump(message, memory, pickle.HIGHEST_PROTOCOL)
        memory.seek(0)
        socket.send_fds(line, [b"."], [memory.fileno()], socket.MSG_NOSIGNAL)
        return True
    return False


def _receive(line: socket.socket) -> bytes | None:
    with suppress(OSError, IndexError), open(socket.recv_fds(line, 1, 1)[1][0], "rb") as memory:
        return memory.read()
    return None


def _has_answer(lines: list[socket.socket], *, wait: bool) -> bool:
    watch = select.poll()
    for line in lines:
        watch.register(line, select.POLLIN)
    return bool(watch.poll(None if wait else 0))


def _may_fork(helpers: int) -> bool:
    """Is there a core for one more?"""
    return _is_allowed and len(os.sched_getaffinity(0)) > max(helpers, 1) and len(os.listdir("/proc/self/task")) == 1
