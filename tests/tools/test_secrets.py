"""An expression that refers to a secret shows it nowhere, unless secrets were asked for."""

import sqlite3

import pytest

import jobqueue
import jobqueue_replay
from tests.support.cli import document, run
from tests.support.spools import append, transaction

SECRET = "0123456789abcdef0123456789abcdef"
CLAIM_ID = f'"<127.0.0.1:9618>#1798000000#1#[]{SECRET}"'
SHOWN = """HoldReason RemoveReason Cmd Args Iwd RemoteHost LastRemoteHost RemotePool JobBatchName UserLog In
ReleaseReason LastHoldReason AccountingGroup GridResource DAGNodeName""".split()
COMMANDS = [
    "log",
    "log --all",
    "log --json",
    "log 1.0",
    "diff --from 1:0",
    "status --json",
    "check --json",
    "shutdown-check --json",
    "usage --json",
    "q -hold",
    "q -run",
    "q -batch",
    "q -json",
    f"q -af {' '.join(SHOWN)} Copied",
    *(f"stats --by {by} --json" for by in ("hold-reason", "host", "owner")),
]


@pytest.fixture(params=["ClaimId", "MY.TransferKey", 'eval("ClaimId")', "Indirect", "Copied"])
def telling(request, clean):
    """Three running jobs whose every text refers to a secret. Then one is held, and one removed."""
    for job in ("1.0", "2.0", "3.0"):
        secrets = [f"ClaimId {CLAIM_ID}", f"Copied {CLAIM_ID}", f'TransferKey "{SECRET}"', "Indirect ClaimId"]
        texts = [f'{name} strcat("/", {request.param})' for name in SHOWN]
        append(clean, transaction(*(f"103 {job} {line}" for line in (*secrets, *texts, "JobStatus 2"))))
    append(clean, transaction("103 1.0 JobStatus 5", "103 1.0 HoldReasonCode 3"))
    append(clean, transaction("103 2.0 JobStatus 3"))
    return clean


def test_no_command_prints_it(telling):
    for command in COMMANDS:
        name, *words = command.split()
        result = run(name, telling, *words, code=None)
        assert result.exit_code in (0, 1), (command, result.stderr)
        assert SECRET not in result.stdout + result.stderr, command


def test_no_report_index_or_event_holds_it(telling, tmp_path):
    run("report", telling, page := tmp_path / "page.html")
    run("index", telling, index := tmp_path / "index.db")
    assert SECRET not in page.read_text()
    assert SECRET not in "".join(sqlite3.connect(index).iterdump())
    assert SECRET not in str(document("restore", telling, tmp_path / "new", "--dry-run", code=None))
    assert SECRET not in str([event.to_json() for event in jobqueue_replay.log(telling)])


def test_whoever_asks_for_secrets_gets_them(clean):
    append(clean, transaction(f"103 1.0 ClaimId {CLAIM_ID}", '103 1.0 HoldReason strcat("/", ClaimId)'))
    assert SECRET in run("q", clean, "1.0", "--show-secrets", "-af", "HoldReason").stdout
    queue = jobqueue.read(clean)
    assert SECRET in queue.job("1.0").evaluate("HoldReason")
    assert [str(job.id) for job in queue.jobs("ClaimId =!= undefined")] == ["1.0"]
    assert document("hold", clean, "--constraint", "ClaimId =!= undefined")["jobs"] == ["1.0"]
