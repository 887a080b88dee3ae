"""Jobs that are not plain. tests/schedd/test_twins.py holds the same edits against HTCondor's own tools."""

import pytest

import jobqueue
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.spools import append, changing, transaction

NOW = 1_800_000_000
ROUTED = ["JobStatus 2", 'Managed "External"', 'RoutedToJobId "77.0"', 'RemoteHost "slot1@far"', "JobLeaseDuration 60"]
GRID = ["JobStatus 2", "JobUniverse 9", 'GridJobId "condor ce 127.0.0.1 6.0"']
LEASED = ["JobStatus 2", "JobLeaseDuration 2400", f"ShadowBday {NOW - 36}", f"LastJobLeaseRenewal {NOW}"]


def make(spool, key, settings):
    append(spool, transaction(*(f"103 {key} {setting}" for setting in settings)))


def verdict(spool, *options):
    return document("shutdown-check", spool, "--now", NOW, *options, code=None)


@pytest.mark.parametrize("kind", [ROUTED, GRID], ids=["routed", "grid"])
def test_a_job_that_runs_elsewhere_survives_a_stop_and_a_move_and_is_not_orphaned(clean, tmp_path, kind):
    make(clean, "1.0", kind)
    for options in ([], ["--downtime", "7d"]):
        assert [verdict(clean, *options)[field] for field in ("verdict", "survive")] == ["safe", ["1.0"]]
    assert verdict(clean, "--require-empty")["at_risk"][0]["job"] == "1.0"
    assert document("migrate", clean, tmp_path / "new", "--allow-missing-accounts", "--keep-source")["restarted"] == []
    assert cli.ads(tmp_path / "new")["1.0"]["JobStatus"] == 2
    assert "remote jobs: 1.0" in document("rm", clean, "1")["warnings"][0]
    assert {job: ad["JobStatus"] for job, ad in cli.ads(clean, "1").items()} == {"1.0": 3}
    assert document("check", clean)["schedd"] == {"starts": True, "jobs": 5, "loses": []}
    assert "cancel" in refusal("rm", clean, "1.0")["message"]


def test_a_grid_jobs_own_lease(clean):
    make(clean, "1.0", [*GRID, f"JobLeaseExpiration {NOW + 600}"])
    assert [verdict(clean, "--downtime", length)["verdict"] for length in ("9m", "11m")] == ["safe", "unsafe"]
    assert verdict(clean)["max_downtime_s"] == 600


def test_a_deferred_job_is_at_risk_if_its_window_passes_in_the_outage(clean):
    make(clean, "1.0", [f"DeferralTime {NOW + 600}", "DeferralWindow 120"])
    make(clean, "1.1", [f"DeferralTime {NOW - 600}"])
    make(clean, "2.0", ["DeferralTime CurrentTime + 60"])
    make(clean, "2.1", [f"DeferralTime {NOW + 60}", 'CronMinute "*"'])
    assert verdict(clean, "--downtime", "11m")["verdict"] == "safe"
    report = verdict(clean, "--downtime", "13m")
    assert report["warnings"] == ["these cron jobs will miss a run that falls in the outage: 2.1"]
    assert ([risk["job"] for risk in report["at_risk"]], report["max_downtime_s"]) == (["1.0"], 720)


def test_the_lease_margin(clean):
    make(clean, "1.0", LEASED)
    assert "STARTER_UPDATE_INTERVAL" in verdict(clean, "--downtime", "1m")["advice"][0]
    margins = ([], ["--lease-margin", "30m"], ["--lease-margin", "0"], ["--knob", "STARTER_UPDATE_INTERVAL=900"])
    assert [verdict(clean, *margin)["max_downtime_s"] for margin in margins] == [2100, 600, 2400, 1500]


def test_a_parallel_cluster_is_one_job(clean):
    make(clean, "02.-1", ["JobUniverse 11"])
    make(clean, "2.0", LEASED)
    make(clean, "2.1", LEASED[:2])
    assert [risk["job"] for risk in verdict(clean, "--downtime", "5m")["at_risk"]] == ["2.0", "2.1"]
    for verb in ("hold", "release", "rm"):
        assert document(verb, clean, "2.1")["jobs"] == ["2.0", "2.1"]
    assert document("undelete", clean, "2.0")["jobs"] == ["2.0", "2.1"]
    with changing(clean) as tx:
        tx.release("2.0")
        assert tx.job("2.1")["JobStatus"] == 1


def test_release_obeys_job_status_on_release(clean):
    make(clean, "1.0", ["JobStatus 5", "JobStatusOnRelease 3"])
    assert "removed, not idle: 1.0" in document("release", clean, "1.0")["warnings"][0]
    assert "1.0" not in jobqueue.read(clean)
    assert "JobStatus = 3\n" in (clean / "history").read_text()


@pytest.mark.parametrize("verb", ["hold", "rm"])
def test_the_outage_is_no_run_time(clean, verb):
    then = 1_700_000_000
    make(
        clean, "1.0", ["JobStatus 2", f"ShadowBday {then}", f"LastJobLeaseRenewal {then + 36}", "LeaveJobInQueue true"]
    )
    make(clean, "1.1", ["JobStatus 2", f"ShadowBday {then}", "WallClockCheckpoint 20", "LeaveJobInQueue true"])
    run(verb, clean, "1")
    ads = cli.ads(clean, "1").values()
    assert [(ad["RemoteWallClockTime"], ad.get("WallClockCheckpoint")) for ad in ads] == [(36, None), (20, None)]
