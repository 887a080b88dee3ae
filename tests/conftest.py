import os
import time

import pytest
from hypothesis import HealthCheck, settings

from jobqueue_tools.safety import other_copies
from tests.support.postgres import postgres_server
from tests.support.spools import BUSY, CLEAN, ROOT, ROTATED, SAMPLES, crashed_copy, new_key, spool_with, stopped_copy

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=100, **_common)
settings.register_profile("long", max_examples=10_000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# The recordings' stamps are in UTC.
os.environ |= {"TZ": "UTC", "JOBQUEUE_TRACEBACK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
# Other tests' pools run beside each one, and this machine may have an HTCondor of its own.
os.environ["JOBQUEUE_CONFIGS"] = ""
for name in ("JOBQUEUE_KEY_FILE", *(name for name in os.environ if name.startswith("PG"))):
    os.environ.pop(name, None)
time.tzset()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr[-1]}"
    return report


def _recordings():
    folders = (*SAMPLES.glob("*/spool"), *ROOT.glob("tests/formats/[0-9]*"), *ROOT.glob("tests/formats/*/repository"))
    return [folder.stat().st_mtime_ns for folder in folders]


@pytest.fixture(autouse=True)
def recordings_stay_as_they_are():
    """A backup or a transfer leaves a note beside its source, or fences it. So those need a copy."""
    before = _recordings()
    yield
    assert _recordings() == before, "this test, or one beside it, has changed a recording"


@pytest.fixture
def clean(tmp_path):
    """Three clusters of two idle jobs."""
    return spool_with(tmp_path / "clean", CLEAN)


@pytest.fixture
def apart(monkeypatch):
    """As on several hosts, a command in this process cannot look into the spools that it was not given."""
    monkeypatch.setattr(other_copies, "path_here", lambda _: None)


@pytest.fixture
def key(tmp_path):
    return new_key(tmp_path / "key.txt")


@pytest.fixture(params=["plain", "encrypted"])
def plain_and_encrypted(request, tmp_path, monkeypatch):
    if request.param == "encrypted":
        monkeypatch.setenv("JOBQUEUE_KEY_FILE", str(new_key(tmp_path / "site-key.txt")))


@pytest.fixture
def busy(tmp_path):
    return stopped_copy(BUSY, tmp_path / "busy")


@pytest.fixture
def rotated(tmp_path):
    return stopped_copy(ROTATED, tmp_path / "rotated")


@pytest.fixture
def crashed(tmp_path):
    """``rotated``, as it was recorded beside its schedd."""
    return crashed_copy(ROTATED, tmp_path / "crashed")


@pytest.fixture(scope="session")
def postgres():
    with postgres_server(fsync="off") as server:
        yield server


@pytest.fixture
def url(postgres):
    """Of an empty database, for its writer."""
    return postgres.new_database()
