import pytest

from tests.support.spools import with_sandboxes


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def spool(tmp_path):
    return with_sandboxes(tmp_path / "spool", 3)
