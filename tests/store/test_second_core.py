import os
import resource
from functools import partial

import pytest

from jobqueue import second_core


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(second_core, "_may_fork", lambda: True)
    (tmp_path / "file").write_bytes(b"abc")
    with (tmp_path / "file").open("rb") as opened:
        yield opened.fileno()


def letters(times, descriptor):
    for _ in range(times):
        yield os.getpid(), os.pread(descriptor, 9, 0)


def dying(descriptor):
    yield "first"
    os._exit(1)


def read(results, descriptor):
    with second_core.reader(results, descriptor) as given:
        return list(given)


def test_one_reader_serves_files_that_were_opened_later_and_ends_with_its_block(file, tmp_path):
    with second_core.one_reader():
        [(helper, first)] = read(partial(letters, 1), file)
        (tmp_path / "later").write_bytes(b"xyz")
        with (tmp_path / "later").open("rb") as later, second_core.one_reader(), second_core.alone():
            assert (first, read(partial(letters, 2), later.fileno())) == (b"abc", [(helper, b"xyz")] * 2)
    assert helper != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(helper, 0)


def test_nothing_of_an_abandoned_task_reaches_the_next(file):
    with second_core.one_reader():
        with second_core.reader(partial(letters, 10**9), file) as endless:
            one = next(endless)
            assert read(partial(letters, 1), file) == []  # it is busy, so the caller does this one itself
        assert read(partial(letters, 3), file) == [one] * 3


def test_a_reader_that_has_died_gives_nothing_more(file):
    with second_core.one_reader():
        assert read(dying, file) == ["first"]
        assert read(partial(letters, 1), file) == []


def signed(item):
    return item, os.getpid()


def inverse(number):
    return 1 / number


@pytest.mark.usefixtures("file")
@pytest.mark.parametrize(("is_quick", "done_here"), [(True, []), (False, [3, 4, 5, 6])])
def test_an_assistant_keeps_the_order_however_the_items_are_shared(monkeypatch, is_quick, done_here):
    monkeypatch.setattr(second_core, "_is_readable", lambda _: is_quick)
    items = [bytes([number]) * 1_000_000 for number in range(9)]
    with second_core.Assistant.doing(inverse, signed) as assistant:
        assert list(assistant.map(inverse, [1, 2, 4])) == [1, 0.5, 0.25]
        results = list(assistant.map(signed, items))
    assert [item for item, _ in results] == items
    assert [item[0] for item, worker in results if worker == os.getpid()] == done_here


@pytest.mark.usefixtures("file")
def test_an_assistants_error_is_raised_here():
    with second_core.Assistant.doing(inverse) as assistant, pytest.raises(ZeroDivisionError):
        list(assistant.map(inverse, [0, 1, 2]))


@pytest.mark.usefixtures("file")
def test_nothing_of_an_assistants_abandoned_map_reaches_the_next(monkeypatch):
    monkeypatch.setattr(second_core, "_is_readable", lambda _: True)
    with second_core.Assistant.doing(inverse) as assistant:
        assert next(assistant.map(inverse, [1, 2, 4])) == 1
        assert list(assistant.map(inverse, [5, 10])) == [0.2, 0.1]


@pytest.mark.usefixtures("file")
def test_an_assistant_that_dies_with_items_unread_shifts_no_result(monkeypatch, tmp_path):
    """Linux then tells of a reset before it gives what had been sent."""
    monkeypatch.setattr(second_core, "_is_readable", lambda _: False)
    parent = os.getpid()
    os.mkfifo(fifo := tmp_path / "fifo")

    def dying_at_two(number):
        if number == 2 and os.getpid() != parent:
            fifo.write_text(str(os.getpid()))
            os._exit(1)
        return number

    def items():
        yield from (1, 2, 3)
        os.waitid(os.P_PID, int(fifo.read_text()), os.WEXITED | os.WNOWAIT)

    with second_core.Assistant.doing(dying_at_two) as assistant:
        assert list(assistant.map(dying_at_two, items())) == [1, 2, 3]


@pytest.mark.usefixtures("file")
@pytest.mark.parametrize("items", [[b"a", bytes(100_000), b"b"], [1, 100_000, 2]], ids=["item", "result"])
def test_what_cannot_be_sent_to_or_by_an_assistant_is_done_here(items):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with second_core.Assistant.doing(bytes) as assistant:
            results = list(assistant.map(bytes, items))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert results == list(map(bytes, items))


@pytest.mark.usefixtures("file")
def test_an_assistant_whose_result_could_not_be_taken_is_sent_no_more(monkeypatch):
    with second_core.Assistant.doing(abs) as assistant:
        monkeypatch.setattr(second_core.socket, "recv_fds", lambda *_: (b".", [], 0, None))  # as with too many open
        assert list(assistant.map(abs, range(5000))) == list(range(5000))
