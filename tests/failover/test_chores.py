"""The agent's daily check."""

import threading
from types import SimpleNamespace

import pytest

from jobqueue.spool.layout import Spool
from jobqueue.spool.settings import Settings
from jobqueue_replay import protected
from jobqueue_tools.agent.chores import Verifying
from tests.support.cli import document, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("is_damaged", [False, True])
def test_it_verifies_and_prunes_once_a_day(a, repo, tmp_path, is_damaged):
    for _ in range(3):
        run("compact", a)
        run("backup", a, repo)
    if is_damaged:
        max(repo.glob("timelines/*/*/log-*")).write_bytes(b"rot")
    spool = Spool(a, a / "job_queue.log", settings=Settings({"LOG": str(tmp_path)}))
    protection = SimpleNamespace(spool=spool, repository=str(repo), keep="0s")
    chore = Verifying(protection, SimpleNamespace(head=object()), threading.Event())
    chore.work()
    assert bool(protected.verified_file(spool).read_text()) == is_damaged
    assert len(document("backups", "list", repo)["spans"]) == 1 + is_damaged
    said = protected.log_file(spool).read_text()
    chore.work()
    assert protected.log_file(spool).read_text() == said
