import pytest

from jobqueue import Store
from tests.support.clock import Clock


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def queue(tmp_path):
    """An empty store, at ``tmp_path``."""
    with Store.open(tmp_path, create=True, indexed=["Queue"], max_retries=2, keep_keys=1000) as store:
        yield store
