import threading

import pytest

from jobqueue_tools.shutdown import waiting
from tests.support.cli import document, run
from tests.support.spools import BUSY, CASES, ROTATED, SAMPLES, append, case_log, spool_with, transaction

NOW = 1_790_000_000
LEASED = [
    "JobStatus 2",
    "JobLeaseDuration 2400",
    f"LastJobLeaseRenewal {NOW - 100}",
    f"JobCurrentStartDate {NOW - 900}",
]


def verdict(*arguments):
    result = run("shutdown-check", *arguments, code=None)
    report = document("shutdown-check", *arguments, code=result.exit_code)
    assert result.exit_code == {"safe": 0, "unsafe": 1, "unknown": 3}[report["verdict"]]
    assert report["verdict"].upper() in result.stdout
    assert all(word in result.stdout for word in ("running", "idle", "held", "local", "flocked"))
    return report


def at_risk(report):
    return [risk["job"] for risk in report["at_risk"]]


def with_job(spool, *attributes):
    append(spool, transaction(*(f"103 1.0 {attribute}" for attribute in attributes)))
    return spool


def test_by_default_every_job_with_a_process_blocks():
    report = verdict(BUSY)
    assert at_risk(report) == ["1.0", "1.1", "1.2", "3.0", "3.1", "9.0", "13.0", "17.0", "19.0"]
    five = {name: report["totals"][name] for name in ("running", "idle", "held", "local", "flocked")}
    assert five == {"running": 8, "idle": 14, "held": 4, "local": 1, "flocked": 2}
    advice = " ".join(report["advice"])
    assert all(part in advice for part in ("JobUniverse == 11", "condor_hold 10", "Do not set MAX_JOBS_SUBMITTED"))


def test_with_a_downtime_leases_and_dagman_survive():
    report = verdict(BUSY, "--downtime", "20m", "--now", "2026-12-25T17:28:23Z")
    assert at_risk(report) == ["9.0", "13.0"]
    assert report["survive"] == ["1.0", "1.1", "1.2", "3.0", "3.1", "17.0", "19.0"]
    assert (report["max_downtime_s"], report["lost_run_time_s"]) == (0, 59 + 55)


@pytest.mark.parametrize(("downtime", "expected"), [("2000s", "safe"), ("33m21s", "unsafe")])
def test_the_lease_has_a_margin(clean, downtime, expected):
    report = verdict(with_job(clean, *LEASED), "--downtime", downtime, "--now", NOW)
    assert (report["verdict"], report["max_downtime_s"]) == (expected, 2400 - 100 - 300)


@pytest.mark.parametrize(
    "spoiler",
    [
        "JobUniverse 12",
        "JobUniverse 7",
        "JobLeaseDuration 0",
        "JobLeaseDuration undefined",
        "LastJobLeaseRenewal undefined",
        f"LastJobLeaseRenewal {NOW - 2200}",
    ],
)
def test_what_does_not_survive_even_no_outage(clean, spoiler):
    assert at_risk(
        verdict(with_job(clean, *LEASED, 'RemoteHost "slot1@node1"', spoiler), "--downtime", "0s", "--now", NOW)
    ) == ["1.0"]


def test_a_renewal_in_the_future_does_not_lengthen_the_lease(clean):
    with_job(clean, *LEASED, f"LastJobLeaseRenewal {NOW + 9000}")
    assert verdict(clean, "--downtime", "1h", "--now", NOW)["verdict"] == "unsafe"


@pytest.mark.parametrize("attribute", ["JobStatus 6", "JobStatus 7", "JobStatus 1+1", "CurrentHosts 1"])
def test_other_ways_to_have_a_process(clean, attribute):
    assert at_risk(verdict(with_job(clean, attribute))) == ["1.0"]


def test_safe_beside_a_live_schedd_comes_with_its_caveat(clean):
    report = verdict(SAMPLES / "drained-25/spool")
    assert (report["verdict"], report["max_downtime_s"]) == ("safe", None)
    assert "kept by the spool" in report["reason"]
    assert "until an idle job starts" in report["warnings"][0]
    assert verdict(clean)["warnings"] == []


def test_require_empty():
    assert verdict(SAMPLES / "empty-25/spool", "--require-empty")["verdict"] == "safe"
    assert verdict(SAMPLES / "factory-only-25/spool")["verdict"] == "safe"
    assert at_risk(verdict(SAMPLES / "factory-only-25/spool", "--require-empty")) == ["1"]
    reasons = {risk["job"]: risk["reason"] for risk in verdict(BUSY, "--require-empty", "--downtime", "1s")["at_risk"]}
    assert len(reasons) == 31
    assert "not been fetched" in reasons["16.0"]


def test_the_past_is_unknown_without_now(tmp_path, clean):
    run("snapshot", clean, tmp_path / "copy.tar.zst")
    for source in (ROTATED / "job_queue.log.1", tmp_path / "copy.tar.zst"):
        assert verdict(source)["verdict"] == "unknown"
        assert verdict(source, "--now", NOW)["verdict"] == "safe"


@pytest.mark.parametrize("name", CASES)
def test_never_safe_on_a_log_that_a_schedd_would_not_load_whole(tmp_path, name):
    case = CASES[name]
    is_whole = case["schedd"]["jobs"] == sorted(case["intact"] + case["suspect"])
    is_readable = name not in ("empty-file", "stale-bytes-after-compaction")
    assert (verdict(spool_with(tmp_path, case_log(name)))["verdict"] == "safe") == (is_whole and is_readable)


def test_missing_or_cut_short_is_unknown_and_not_zero(tmp_path):
    assert verdict(tmp_path)["totals"]["running"] is None
    assert verdict(spool_with(tmp_path, case_log("job-before-cluster")[:-30]))["error"]["code"] == "cut-short"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(waiting, "QUIET_SECONDS", 0.3)
    monkeypatch.setattr(waiting, "_ASSESS_SECONDS", 0)


@pytest.mark.slow
def test_wait_returns_once_the_job_has_ended(clean, impatient):
    with_job(clean, "JobStatus 2")
    threading.Timer(0.5, with_job, [clean, "JobStatus 1"]).start()
    assert document("shutdown-check", clean, "--wait", "--timeout", "60s")["verdict"] == "safe"


@pytest.mark.slow
def test_wait_times_out_and_tells_of_the_dag(impatient):
    result = run("shutdown-check", BUSY, "--wait", "--timeout", "0.5s", code=1)
    assert "DAG (17.0) waits for ever" in result.stderr


def test_a_timeout_before_the_quiet_time_is_not_safe(clean):
    assert document("shutdown-check", clean, "--wait", "--timeout", "0s", code=1)["verdict"] == "unsafe"


def test_a_log_that_is_older_than_one_beside_it_is_the_past(clean):
    run("compact", clean)
    (clean / "job_queue.log").rename(clean / "job_queue.log.2")
    (clean / "job_queue.log.1").rename(clean / "job_queue.log")
    assert document("shutdown-check", clean, code=3)["error"]["code"] == "not-current"


def test_a_spool_is_not_thrown_away_while_the_schedd_counted_jobs_that_the_log_never_had(busy):
    (busy / "job_queue.log").write_bytes((busy / "job_queue.log").read_bytes().partition(b"\n")[0] + b"\n")
    assert document("shutdown-check", busy, "--require-empty", code=3)["verdict"] == "unknown"
    assert ".schedd_classad counts 30 jobs" in run("fleet", busy).stderr


def test_waiting_parallel_jobs_are_named(clean):
    append(clean, transaction("103 02.-1 JobUniverse 11"))
    assert any(warning.endswith("again: 2.0, 2.1") for warning in document("shutdown-check", clean)["warnings"])
