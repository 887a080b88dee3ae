import pytest

from tests.support.cli import run
from tests.support.spools import with_sandboxes


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def a(tmp_path, repo):
    """A primary, with a backup."""
    run("backup", spool := with_sandboxes(tmp_path / "a", 3), repo)
    return spool


@pytest.fixture
def b(a, repo, tmp_path):
    """Its standby."""
    run("standby", repo, tmp_path / "b", "--once")
    return tmp_path / "b"
