import os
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
