"""Giving work to a forked helper. It may be absent or die, so its caller can always do that work itself."""

import os
import pickle
import select
import signal
import socket
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import IO, Any, Self, TypeVar

from jobqueue import progress

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[Any], object]

_MOST_HELPERS = 8  # each may hold a whole queue
_TASK_BYTES = 4096
_ITEMS_AHEAD = 3
_is_allowed = False


def allow_forking(allowed: bool = True) -> None:
    """Let long reads fork a helper, while this process has one thread. They then take about two thirds as long."""
    global _is_allowed
    _is_allowed = allowed


@contextmanager
def alone() -> Iterator[None]:
    """Without new helpers meanwhile."""
    was_allowed = _is_allowed
    allow_forking(False)
    try:
        yield
    finally:
        allow_forking(was_allowed)


@contextmanager
def helper(results: Callable[[], Iterable[Result]], descriptors: Collection[int]) -> Iterator[Iterator[Result]]:
    """As many of the results as the helper gives. Of the open files it keeps only ``descriptors``."""
    if not _may_fork():
        yield iter(())
        return
    reading, writing = os.pipe()
    with _child(lambda: _give(results(), writing), (*descriptors, writing)), open(reading, "rb") as pipe:
        os.close(writing)
        yield _given(pipe)


@contextmanager
def one_reader() -> Iterator[None]:
    """Meanwhile one helper serves each ``reader`` in turn. A later fork would be as large as this process has grown."""
    if _standing.get():
        yield
        return
    with ExitStack() as held:
        held.callback(_standing.reset, _standing.set(_StandingReader(held)))
        yield


def reader(results: Callable[[int], Iterable[Result]], descriptor: int) -> AbstractContextManager[Iterator[Result]]:
    """A ``helper`` whose work needs only one open file, and can be pickled."""
    if (standing := _standing.get()) and standing.owner == os.getpid():
        return standing.serve(results, descriptor)
    return helper(partial(results, descriptor), [descriptor])


class _StandingReader:
    """Each task brings its file and a pipe of its own, so that what is left of one cannot pass for the next."""

    def __init__(self, held: ExitStack) -> None:
        self.owner, self._held = os.getpid(), held
        self._tasks: socket.socket | None = None
        self._is_busy = False

    @contextmanager
    def serve(self, results: Callable[[int], Iterable[Result]], descriptor: int) -> Iterator[Iterator[Result]]:
        if self._tasks is None and _may_fork():
            self._start()
        if self._tasks is None or self._is_busy:
            yield iter(())
            return
        reading, writing = os.pipe()
        with suppress(OSError):
            socket.send_fds(self._tasks, [pickle.dumps(results)], [descriptor, writing], socket.MSG_NOSIGNAL)
        os.close(writing)
        self._is_busy = True
        try:
            with open(reading, "rb") as pipe:
                yield _given(pipe)
        finally:
            self._is_busy = False

    def _start(self) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

        def take_tasks() -> None:
            while (task := socket.recv_fds(theirs, _TASK_BYTES, 2))[0]:
                descriptor, writing = task[1]
                with suppress(BrokenPipeError):
                    _give(pickle.loads(task[0])(descriptor), writing)
                os.close(descriptor)

        with theirs:
            self._tasks = self._held.enter_context(ours)
            self._held.enter_context(_child(take_tasks, [theirs.fileno()]))


_standing = ContextVar[_StandingReader | None]("standing reader", default=None)


class Assistant:
    """A helper that is sent its items. It is forked before them, so it stays small while this process grows."""

    def __init__(self, works: Sequence[Work] = (), line: socket.socket | None = None) -> None:
        self._works, self._line = works, line
        self._results: Iterator[list[Any]] = _received(line) if line else iter(())

    @classmethod
    @contextmanager
    def doing(cls, *works: Work) -> Iterator[Self]:
        """The works change nothing, and rely on nothing that changes meanwhile. It is the only new helper."""
        if not _may_fork():
            yield cls()
            return
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

        def take_tasks() -> None:
            for number, item in _received(theirs):
                if not _send(theirs, [works[number](item)]):
                    break

        with ours, theirs, _child(take_tasks, [theirs.fileno()]), alone():
            theirs.close()
            yield cls(works, ours)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The helper works while the next items are made. When it falls behind, they are done here."""
        if not (line := self._line):
            yield from map(work, items)
            return
        self._line = None  # until the end, so that an abandoned result reaches no other map
        waiting = deque[tuple[Item, list[Result]]]()  # each with its result, unless the helper has it

        def first_result() -> Result:
            item, done = waiting.popleft()
            return (done or next(self._results, []) or [work(item)])[0]

        for item in items:
            has_room = sum(not done for _, done in waiting) < _ITEMS_AHEAD
            is_sent = has_room and _send(line, (self._works.index(work), item))
            waiting.append((item, [] if is_sent else [work(item)]))
            while waiting and (waiting[0][1] or len(waiting) > 2 * _ITEMS_AHEAD or _is_readable(line)):
                yield first_result()
        while waiting:
            yield first_result()
        self._line = line


NO_ASSISTANT = Assistant()


def shared_map(
    work: Callable[[Item], Result], items: Iterator[Item], descriptors: Collection[int], *, alone: int
) -> Iterator[Result]:
    """Like ``map``, for work that changes nothing. After the first few items, a helper does every other one."""
    yield from map(work, islice(items, alone))
    for first in islice(items, 1):
        with helper(lambda: map(work, islice(items, 0, None, 2)), descriptors) as theirs:
            yield work(first)
            for number, item in enumerate(items):
                given = [] if number % 2 else list(islice(theirs, 1))
                yield given[0] if given else work(item)


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like ``map``, for long work that changes nothing. A helper for each core takes the items by turns."""
    cores = min(len(os.sched_getaffinity(0)), len(items), _MOST_HELPERS)

    def share(first: int) -> Iterator[Result]:
        allow_forking(False)  # every core is busy
        return map(work, items[first::cores])

    with ExitStack() as held:
        shares = [held.enter_context(helper(partial(share, first), ())) for first in range(cores) if cores > 1]
        for number, item in enumerate(items):
            given = list(islice(shares[number % cores], 1)) if shares else []
            yield given[0] if given else work(item)


@contextmanager
def _child(work: Callable[[], None], descriptors: Collection[int]) -> Iterator[None]:
    child = None
    with suppress(OSError):
        child = os.fork()
    if child == 0:
        try:
            # A writer's lock must die with the writer, and a closed pipe must end this process.
            _close_all_but(*descriptors)
            progress.stop_telling()
            work()
        finally:
            os._exit(0)
    try:
        yield
    finally:
        if child:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _give(results: Iterable[object], writing: int) -> None:
    with open(writing, "wb") as out:
        for result in results:
            pickle.dump(result, out, pickle.HIGHEST_PROTOCOL)
            out.flush()


def _given(pipe: IO[bytes]) -> Iterator[Any]:
    """It ends without a word where the helper does."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def _send(line: socket.socket, message: object) -> bool:
    """In a nameless file in memory, so that neither side waits for the other to read."""
    with suppress(OSError), tempfile.TemporaryFile(dir="/dev/shm") as file:
        pickle.dump(message, file, pickle.HIGHEST_PROTOCOL)
        file.seek(0)
        socket.send_fds(line, [b"."], [file.fileno()], socket.MSG_NOSIGNAL)
        return True
    return False


def _received(line: socket.socket) -> Iterator[Any]:
    """It ends for good at the first failure: after a reset, what the other side had sent before would still come."""
    with suppress(OSError):
        while descriptors := socket.recv_fds(line, 1, 1)[1]:
            with open(descriptors[0], "rb") as file:
                message = pickle.load(file)
            yield message
        line.shutdown(socket.SHUT_RDWR)  # the other side may live, if this one had no descriptor to spare


def _is_readable(line: socket.socket) -> bool:
    (watch := select.poll()).register(line, select.POLLIN)
    return bool(watch.poll(0))


def _may_fork() -> bool:
    try:
        return _is_allowed and len(os.sched_getaffinity(0)) > 1 and len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False


def _close_all_but(*kept: int) -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in kept:
            with suppress(OSError):
                os.close(descriptor)
