import os
import resource

import pytest

from jobqueue import second_core
from jobqueue.log.file import LogFile
from jobqueue.second_core import keeping_helpers, shared_map


@pytest.fixture(autouse=True)
def forking(monkeypatch):
    monkeypatch.setattr(second_core, "_may_fork", lambda _: True)


def helpers_are(monkeypatch, *, quick):
    monkeypatch.setattr(second_core, "_has_answer", lambda *_, **__: quick)


def signed(item):
    return item, os.getpid()


def inverse(number):
    return 1 / number


def start_of(log):
    return os.getpid(), log.read(0, 9)


def test_a_kept_helper_serves_files_that_were_opened_later_and_ends_with_its_block():
    with keeping_helpers():
        [(helper, first)] = shared_map(start_of, [earlier := LogFile.unpack([b"abc"], "", modified=0)])
        with earlier, LogFile.unpack([b"xyz"], "", modified=0) as later, keeping_helpers():
            assert (first, list(shared_map(start_of, [later] * 2))) == (b"abc", [(helper, b"xyz")] * 2)
    assert helper != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(helper, 0)


def test_a_map_inside_another_is_done_here():
    for _ in shared_map(signed, [1]):
        assert list(shared_map(signed, [2])) == [(2, os.getpid())]


@pytest.mark.parametrize(("quick", "done_here"), [(True, []), (False, [3, 4, 5, 6])])
def test_the_order_is_kept_however_the_items_are_shared(monkeypatch, quick, done_here):
    helpers_are(monkeypatch, quick=quick)
    items = [bytes([number]) * 1_000_000 for number in range(9)]
    with keeping_helpers():
        assert list(shared_map(inverse, [1, 2, 4])) == [1, 0.5, 0.25]
        results = list(shared_map(signed, items))
    assert [item for item, _ in results] == items
    assert [item[0] for item, worker in results if worker == os.getpid()] == done_here


def test_long_work_goes_only_to_helpers():
    results = list(shared_map(lambda item: signed(item), range(40), at_once=3))
    assert [item for item, _ in results] == list(range(40))
    assert os.getpid() not in {worker for _, worker in results}


@pytest.mark.parametrize("items", [lambda: [1, 2, 0, 4], lambda: map(inverse, [1, 0.5, 0])], ids=["work", "items"])
def test_an_error_is_raised_here_after_the_results_before_it(items):
    results = []
    with pytest.raises(ZeroDivisionError):
        results.extend(shared_map(inverse, items()))
    assert results == [1, 0.5]


def test_nothing_of_an_abandoned_map_reaches_the_next(monkeypatch):
    helpers_are(monkeypatch, quick=False)
    with keeping_helpers():
        assert next(shared_map(inverse, [1, 2, 4])) == 1
        assert list(shared_map(inverse, [5, 10])) == [0.2, 0.1]


def test_a_helper_that_dies_with_items_unread_shifts_no_result(monkeypatch, tmp_path):
    """Linux then tells of a reset before it gives what had been sent."""
    helpers_are(monkeypatch, quick=False)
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

    with keeping_helpers(dying_at_two):
        assert list(shared_map(dying_at_two, items())) == [1, 2, 3]
        assert list(shared_map(signed, [4])) == [(4, parent)]


@pytest.mark.parametrize("items", [[b"a", bytes(100_000), b"b"], [1, 100_000, 2]], ids=["item", "result"])
def test_what_cannot_be_sent_to_or_by_a_helper_is_done_here(items):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        results = list(shared_map(bytes, items))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert results == list(map(bytes, items))


def test_a_helper_whose_result_could_not_be_taken_is_sent_no_more(monkeypatch):
    with keeping_helpers():
        assert list(shared_map(abs, [-1])) == [1]
        monkeypatch.setattr(second_core.socket, "recv_fds", lambda *_: (b".", [], 0, None))  # as with too many open
        assert list(shared_map(abs, range(5000))) == list(range(5000))
