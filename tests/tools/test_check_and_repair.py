import contextlib
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobqueue
from jobqueue_tools import check, repair
from tests.support import cli
from tests.support.cli import document, run
from tests.support.damage import damaged, jobs_named, originals
from tests.support.spools import (
    CASES,
    CLEAN,
    RECORDINGS,
    SAMPLES,
    append,
    case_log,
    spool_with,
    stopped_copy,
    transaction,
    tree,
)

pytestmark = pytest.mark.slow

ORIGINALS = originals()
CODES = {
    "nul-hole-between-lines": "zeroed-range",
    "full-disk-splice": "spliced-line",
    "nested-begin": "nested-transaction",
    "unmatched-end": "stray-commit",
    "repeated-new-ad": "repeated-ad",
    "update-of-missing-ad": "missing-ad",
    "cluster-counter-too-low": "cluster-counter-low",
    "owner-missing": "unloadable-job",
    "header-missing": "missing-header",
    "torn-line": "unfinished-tail",
    "bad-expression": "bad-record",
    "blank-line": "editor-marks",
    "empty-file": "empty-log",
}


def codes(spool):
    return {finding.code: finding.severity for finding in check(spool).findings}


def log_of(spool):
    return (spool / "job_queue.log").read_bytes()


@pytest.mark.parametrize("name", CASES)
def test_the_forecast_equals_the_recorded_verdict(tmp_path, name):
    case, spool = CASES[name], spool_with(tmp_path, case_log(name))
    starts, listed = case["schedd"]["starts"], case["schedd"]["jobs"]
    loses = sorted({*case["intact"], *case["suspect"]} - {*listed}) if starts else []
    is_error = not starts or bool(loses) or name in ("empty-file", "stale-bytes-after-compaction")
    report = document("check", spool, code=int(is_error))
    assert report["schedd"] == {"starts": starts, "jobs": len(listed), "loses": loses}
    assert name not in CODES or report["findings"][0]["code"] == CODES[name]
    assert all(finding["fix"] for finding in report["findings"] if finding["severity"] == "error")
    run("check", spool, code=int(is_error))
    assert log_of(spool) == case_log(name)


@pytest.mark.parametrize("name", [name for name in CASES if name != "empty-file"])
def test_repair_does_what_the_case_asks(tmp_path, name):
    case, spool = CASES[name], spool_with(tmp_path, case_log(name))
    salvaged, plan = (
        cli.ads(spool, "--salvage"),
        document("repair", spool, "--dry-run", code=int(bool(case["suspect"]))),
    )
    run("repair", spool, "--dry-run", code=None)
    assert log_of(spool) == case_log(name)
    report = document("repair", spool, code=int(bool(case["suspect"])))
    assert report | {"original": None, "dry_run": True} == plan
    assert (report["held"], report["lost"], report["kept"]) == (
        case["suspect"],
        [],
        len(case["intact"] + case["suspect"]),
    )
    ads = cli.ads(spool)
    assert {job: ad["JobStatus"] for job, ad in ads.items()} == {job: ad["JobStatus"] for job, ad in salvaged.items()}
    assert {job: {name: ads[job].get(name) for name in values} for job, values in case["values"].items()} == case[
        "values"
    ]
    assert all(ads[job]["JobStatus"] == 5 and "repair" in ads[job]["HoldReason"] for job in case["suspect"])
    assert case_log(name) in tree(spool).values()
    once = tree(spool)
    assert not document("repair", spool)["changed"]
    assert tree(spool) == once
    assert "error" not in codes(spool).values()


def test_all_findings_come_in_one_pass_with_their_places(tmp_path):
    log = CLEAN.replace(b"103 1.1 JobStatus 1", b"103 1.1 JobStatus (").replace(b"103 3.0 ProcId", b"1x3 3.0 ProcId")
    findings = check(spool_with(tmp_path, log)).findings
    bad = [(one.line, log[one.offset : one.offset + 7], one.jobs) for one in findings if one.code == "bad-record"]
    assert bad == [(20, b"103 1.1", ["1.0", "1.1"]), (52, b"1x3 3.0", ["3.0", "3.1"])]


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_copied_spool_is_not_damaged(name):
    assert "error" not in codes(SAMPLES / name / "spool").values()
    run("check", SAMPLES / name / "spool", "--strict", code=1)


def test_findings_about_the_spool(busy):
    shutil.rmtree(busy / "15/0")
    (busy / "10/condor_submit.10.items").unlink()
    (busy / "99/0/cluster99.proc0.subproc0").mkdir(parents=True)
    (busy / "spool_version").unlink()
    for name in ("job_queue.log.tmp", "notes.txt"):
        (busy / name).touch()
    (busy / "job_queue.log").chmod(0o644)
    errors = ["missing-sandbox", "missing-factory-file"]
    warnings = ["orphaned-sandbox", "sandbox-elsewhere", "factory-elsewhere", "leftover-tmp", "preen-would-delete"]
    warnings += ["missing-spool-version", "wrong-mode"]
    assert codes(busy) == dict.fromkeys(errors, "error") | dict.fromkeys(warnings, "warning")


def test_a_gap_between_generations(rotated):
    assert "generation-gap" not in codes(rotated)
    (rotated / "job_queue.log.3").unlink()
    assert codes(rotated)["generation-gap"] == "warning"


def test_a_splice_that_still_parses_is_found_and_its_first_transaction_dropped(clean):
    append(clean, b"105 \n101 3.2 Job Machine\n103 2.0 JobPrio 9" + transaction("103 3.0 JobPrio 7"))
    assert codes(clean)["spliced-line"] == "error"
    report, queue = repair(clean), jobqueue.read(clean)
    assert [fate.job for fate in report.never_queued] == ["3.2"]
    assert (queue.job("2.0").get("JobPrio"), queue.job("3.0")["JobPrio"]) == (None, 7)


def test_a_users_text_is_not_taken_for_a_record(clean):
    append(clean, transaction('103 1.0 Note "see 102 3.0'))
    repair(clean)
    assert jobqueue.read(clean).job("3.0")["JobStatus"] == 1


def test_outside_a_transaction_only_the_damaged_ad_is_held(tmp_path):
    log = case_log("job-before-cluster").replace(b"103 2.0 JobStatus 1", b"103 2.0 JobStatus (")
    assert repair(spool_with(tmp_path, log)).held == ["2.0"]


def test_damage_between_transactions_is_a_gap_and_holds_nothing(tmp_path):
    report = repair(spool_with(tmp_path, case_log("nul-hole-between-lines")))
    assert ([damage.gap for damage in report.damage], report.held) == ([True], [])


def test_a_job_whose_creation_is_lost_is_saved(tmp_path):
    spool = spool_with(tmp_path, CLEAN.replace(b"101 2.1 Job Machine\n", b""))
    assert check(spool).schedd.loses == ["2.1"]
    assert repair(spool).held == ["2.1"]


def test_the_end_of_an_older_file_does_not_overwrite_newer_values(tmp_path):
    stale = b"us 1\n101 1.0 Job Machine\n103 1.0 JobStatus 4\n"
    spool = spool_with(tmp_path, case_log("job-before-cluster") + stale)
    assert repair(spool).kept == 6
    assert jobqueue.read(spool).job("1.0")["JobStatus"] == 1


def test_a_job_that_nobody_owns_is_named_as_lost_unless_a_backup_has_it(tmp_path, clean):
    run("snapshot", clean, tmp_path / "copy.tar.zst")
    start = CLEAN.index(b"103 02.-1 Owner")
    spool_with(clean, CLEAN[:start] + bytes(100) + CLEAN[start + 100 :])
    lost = repair(clean, dry_run=True).lost_jobs
    assert [(fate.job, fate.attributes["ProcId"]) for fate in lost] == [("2.0", 0), ("2.1", 1)]
    report = repair(clean, backup=tmp_path / "copy.tar.zst")
    assert (report.lost, report.recovered[0].source) == ([], str(tmp_path / "copy.tar.zst"))
    assert jobqueue.read(clean).job("2.1")["Cmd"] == "/bin/true"


def test_what_a_cut_copy_lacks_comes_from_the_generation_before(rotated):
    log = log_of(rotated)
    spool_with(rotated, log[: log.index(b"101 04.-1") + 40])
    assert codes(rotated)["cut-short"] == "error"
    report, queue = repair(rotated), jobqueue.read(rotated)
    assert {"4.0", "6.0", "7.0", "7.1"} <= {*report.held}
    assert queue.job("7.1")["Owner"] == "physics1"
    assert "3.0" not in queue


def test_output_leaves_the_source_alone_and_a_live_spool_is_refused(tmp_path):
    spool = spool_with(tmp_path / "spool", case_log("bad-opcode"))
    (spool / ".schedd_address").touch()
    before = tree(spool)
    assert cli.refusal("repair", spool)["code"] == "maybe-running"
    run("repair", spool, "--output", tmp_path / "out", code=1)
    assert cli.refusal("repair", spool, "--output", tmp_path / "out")["code"] == "destination-not-empty"
    assert tree(spool) == before
    assert len(cli.ads(tmp_path / "out")) == 6


def require_sound_repair(spool, log):
    shutil.rmtree(spool, ignore_errors=True)
    spool_with(spool, log)
    with contextlib.suppress(jobqueue.DamagedLogError, jobqueue.UnreadableError):
        jobqueue.read(spool).totals()
    try:
        check(spool)
    except jobqueue.UnreadableError:
        return
    report, after = repair(spool), check(spool / "job_queue.log")
    assert (after.schedd.starts, after.schedd.loses, after.has("error")) == (True, [], not log)
    kept = {str(job.id) for job in jobqueue.read(spool).jobs()} if log else set()
    assert jobs_named(log) - kept <= {*report.lost, *(fate.job for fate in report.never_queued)}
    assert not repair(spool).changed


@pytest.mark.slow
@given(seed=st.integers(0, 2**32))
def test_fuzzing_with_seeded_damage(tmp_path, seed):
    require_sound_repair(tmp_path / "spool", damaged(seed, ORIGINALS)[0])


JUNK = st.binary(max_size=6) | st.sampled_from(
    [b"\n", b"\0" * 9, b"105 \n", b"106 \n", b"102 0.0\n", b'"', b"101 9.0 a b\n", b"9" * 12]
)


@pytest.mark.slow
@given(edits=st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 80), JUNK), min_size=1, max_size=5))
def test_fuzzing_with_arbitrary_bytes(tmp_path, edits):
    log = CLEAN
    for start, length, junk in edits:
        log = log[:start] + junk + log[start + length :]
    require_sound_repair(tmp_path / "spool", log)


def test_repair_does_not_pass_an_empty_log_off_as_healthy(tmp_path):
    assert "the log is empty" in run("repair", spool_with(tmp_path, b"")).stderr


@pytest.mark.parametrize(("name", "lines"), [("items", 0), ("items", 19), ("digest", 3)])
def test_a_factory_file_that_is_cut_short(busy, name, lines):
    path = busy / f"10/condor_submit.10.{name}"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:lines]))
    assert "short-factory-file" in [finding["code"] for finding in document("check", busy, code=1)["findings"]]


def test_a_counter_below_a_factory_without_jobs(tmp_path):
    spool = stopped_copy(SAMPLES / "factory-only-25/spool", tmp_path / "spool")
    append(spool, transaction("103 0.0 NextClusterNum 1"))
    assert document("check", spool, code=1)["findings"][0]["code"] == "cluster-counter-low"
    assert document("repair", spool)["next_cluster"] == 2


def test_repair_says_that_a_hole_may_hide_whole_jobs(tmp_path):
    assert "not counted" in run("repair", spool_with(tmp_path, case_log("nul-hole-between-lines")), code=None).stderr


def test_a_claim_id_stays_hidden_when_damage_changes_its_name(busy):
    log = (busy / "job_queue.log").read_bytes()
    (busy / "job_queue.log").write_bytes(re.sub(rb' ClaimId "<', b' ClaimIf "<', log))
    shown = run("q", busy, "-long").stdout + run("log", busy, "--json").stdout
    assert ("PublicClaimId" in shown, "ffffffff" in shown) == (True, False)


def test_a_name_that_no_schedd_would_have_written_is_a_warning(clean):
    append(clean, b"103 2.1 Job@Prio 1\n")
    (finding,) = document("check", clean)["findings"]
    assert (finding["code"], finding["severity"], finding["jobs"]) == ("odd-name", "warning", ["2.1"])
