import getpass
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jobqueue
import jobqueue_tools
from jobqueue.spool.layout import sandbox_of
from tests.support import cli
from tests.support.cli import document, events, refusal, run
from tests.support.pool import account
from tests.support.spools import (
    BUSY,
    JOB,
    append,
    changing,
    finish,
    sandbox,
    submit_spooled,
    transaction,
    tree,
    with_sandboxes,
)

pytestmark = pytest.mark.slow
ANYONE = "--allow-missing-accounts"
NO_DAG = ("--constraint", "ClusterId < 17")


@pytest.fixture
def a(tmp_path):
    return with_sandboxes(tmp_path / "a", 4)


@pytest.fixture
def b(tmp_path):
    return with_sandboxes(tmp_path / "b", 2)


def inputs(spool):
    return {job: Path(ad["Iwd"], "input").read_text() for job, ad in cli.ads(spool).items()}


def test_a_cluster_keeps_its_number_unless_that_was_given_out(a, b):
    before = tree(a), tree(b)
    assert document("merge", a, b, "--dry-run")["clusters"] == {"1": 5, "2": 6, "3": 3, "4": 4}
    assert (tree(a), tree(b)) == before
    report = document("merge", a, b)
    assert (report["jobs"], report["next_cluster"], cli.ads(a)) == (4, 7, {})
    assert inputs(b) == {f"{new}.0": f"of {old}.0" for new, old in {1: 1, 2: 2, 3: 3, 4: 4, 5: 1, 6: 2}.items()}
    assert cli.ads(b)["5.0"]["Iwd"] == str(sandbox(b, 5))
    assert json.loads(Path(report["map_file"]).read_text())["report"]["clusters"] == report["clusters"]
    assert (b / "job_queue.log.1").read_bytes() == before[1]["job_queue.log"]
    run("check", b)


def test_q_and_log_find_a_job_by_its_old_id(a, b):
    run("rm", b, "1.0")
    run("merge", a, b)
    assert (list(cli.ads(b, "1.0")), list(cli.ads(b, "2"))) == (["5.0"], ["2.0", "6.0"])
    *_, last, removed = events("log", b, "1.0")
    assert (removed["job"], removed["event"]) == ("1.0", "recorded")
    assert (last["job"], "merged from cluster 1" in last["detail"]) == ("5.0", True)


@pytest.mark.parametrize("how", ["spool", "snapshot", "backup"])
def test_the_same_jobs_never_come_twice(a, b, tmp_path, how):
    run(*(["restore", "--keep-source"] if how == "spool" else [how]), a, source := tmp_path / "copy")
    shutil.rmtree(a)
    run("merge", source, b, "1", "2", "--start-unverified")
    run("rm", b, "--constraint", "JobQueueFormerCluster isnt undefined")
    before = tree(b)
    assert refusal("merge", source, b)["code"] == "already-merged"
    assert tree(b) == before
    assert list(document("merge", source, b, "3", "4", "--start-unverified")["clusters"]) == ["3", "4"]


def test_nor_into_a_copy_of_their_queue(busy, tmp_path):
    shutil.copytree(busy, tmp_path / "copy")
    assert refusal("merge", busy, tmp_path / "copy", "1")["code"] == "already-merged"


def test_a_split_leaves_no_false_record_and_undelete_does_not_undo_it(a, tmp_path):
    run("snapshot", a, earlier := tmp_path / "earlier")
    report = document("split", a, new := tmp_path / "new", "2", "3.0", ANYONE)
    assert (report["clusters"], list(inputs(a)), list(inputs(new))) == (
        {"2": 2, "3": 3},
        ["1.0", "4.0"],
        ["2.0", "3.0"],
    )
    assert events("log", a, "2.0")[-1]["detail"].endswith(f"{new}, as 2.0")
    assert not (a / "history").exists()
    for spool in (a, new):
        run("check", spool, "--strict")
    run("compact", a, "--keep", "0")
    assert "was moved to" in document("undelete", a, "2", "--from", earlier, code=1)["error"]["message"]


def test_claims_come_along_and_the_sources_own_fence_stays(busy, tmp_path):
    run("fence", busy, "--reason", "mine")
    run("merge", busy, tmp_path / "new", "1", "--new-spool", "/srv/ap2/spool")
    assert "ClaimId" in jobqueue.read(tmp_path / "new").job("1.0")
    assert document("status", busy)["fence"]["reason"] == "mine"


def test_a_source_that_gives_all_is_fenced(a, b):
    assert refusal("merge", a, b, "--keep-source")["code"] == "lives-elsewhere"
    assert document("merge", a, b)["source_fenced"]
    assert (cli.ads(a), len(cli.ads(b)), document("status", a)["fence"]["kind"]) == ({}, 6, "moved")
    assert refusal("merge", a, b, "--retire-source")["code"] == "fenced"


def test_a_selection_is_widened_to_whole_units(busy, tmp_path):
    plan = document("split", busy, tmp_path / "new", "1.1", "19", ANYONE, "--dry-run")
    assert list(plan["clusters"]) == ["1", "17", "19", "20"]
    assert ["1.0" in plan["widened"][0], "17" in plan["widened"][1]] == [True, True]
    assert document("split", busy, tmp_path / "new", "1", "99", code=1)["error"]["code"] == "no-such-job"
    run("split", busy, tmp_path / "new", code=2)


def test_factories_records_and_sets_come_along(busy, b):
    append(busy, transaction("103 0.3 Enabled false"))
    append(b, transaction("103 0.0 NextClusterNum 30", "101 0.2 Owner (empty)", '103 0.2 User "physics1@example.org"'))
    report = document("merge", busy, b, *NO_DAG)
    factory = report["clusters"]["10"]
    assert report["records_added"] == ["genomics@example.org", "climate@example.org"]
    digest = (b / f"{factory}/condor_submit.{factory}.digest").read_text()
    assert digest.endswith(f"from {b}/{factory}/condor_submit.{factory}.items\n")
    assert (b / f"{factory}/condor_submit.{factory}.items").read_bytes() == (
        BUSY / "10/condor_submit.10.items"
    ).read_bytes()
    log = (b / "job_queue.log").read_text()
    assert ("103 0.3 Enabled false" in log, "WinterSurvey" in log, ".-100" in log) == (True, True, False)
    assert [one["code"] for one in document("check", b, code=None)["findings"] if one["severity"] == "error"] == []


def test_a_node_whose_dag_has_left_joins_no_other(a, b):
    append(a, transaction("103 04.-1 DAGManJobId 1"))
    run("rm", a, "1.0")
    run("merge", a, b)
    assert f"{cli.ads(b)['4.0']['DAGManJobId']}.0" not in cli.ads(b)


def test_output_files_that_would_clash_are_named(tmp_path):
    for name, outputs in (("a", ["out.1", "same"]), ("b", ["other", "same"])):
        with changing(tmp_path / name) as tx:
            for output in outputs:
                tx.submit(JOB | {"Out": output})
    same, numbered = document("merge", tmp_path / "a", tmp_path / "b", "--dry-run")["warnings"][:2]
    assert (same.rpartition(": ")[2], numbered.rpartition(": ")[2]) == ("4.0 (was 2.0)", "3.0 (was 1.0)")


FORMS = {
    "text": "000 ({:03}.000.000) 17:30 Job\n\t001 (001.000.000) in a note\n...\n001 (007.000.000) x\n...\n",
    "xml": '<c>\n    <a n="Cluster"><i>{}</i></a>\n    <a n="Proc"><i>1</i></a>\n</c>\n',
    "json": '{{\n    "Cluster": {},\n    "Proc": 1\n}}\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_event_logs_change_only_when_asked_and_keep_their_originals(b, tmp_path, form):
    (log := tmp_path / "events").write_text(FORMS[form].format(1))
    with changing(tmp_path / "a") as tx:
        tx.submit(JOB | {"Owner": getpass.getuser(), "UserLog": str(log)})
    twin = shutil.copytree(tmp_path / "a", tmp_path / "twin")
    assert document("merge", twin, shutil.copytree(b, tmp_path / "c"))["stale_event_logs"] == [str(log)]
    assert log.read_text() == FORMS[form].format(1)
    run("merge", tmp_path / "a", b, "--rewrite-event-logs")
    assert [path.read_text() for path in sorted(tmp_path.glob("events*"))] == [FORMS[form].format(n) for n in (3, 1)]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write as someone else")
def test_a_log_that_its_job_s_owner_may_not_write_is_left_alone(b, tmp_path):
    (log := tmp_path / "roots").write_text(FORMS["text"].format(1))
    with changing(tmp_path / "a") as tx:
        tx.submit(JOB | {"Owner": account().pw_name, "DAGManNodesLog": str(log)})
    assert refusal("merge", tmp_path / "a", b, "--rewrite-event-logs")["code"] == "event-logs"
    assert (log.read_text(), os.geteuid()) == (FORMS["text"].format(1), 0)


def test_numbers_that_wrap_and_sandboxes_elsewhere(a, b, tmp_path):
    knobs = ["--knob", "SCHEDD_CLUSTER_MAXIMUM_VALUE=8", "--knob", f'ALTERNATE_JOB_SPOOL="{tmp_path}/big"']
    assert document("merge", a, b, *knobs)["clusters"] == {"1": 5, "2": 6, "3": 7, "4": 8}
    assert (cli.ads(b)["5.0"]["Iwd"], inputs(b)["5.0"]) == (str(sandbox(tmp_path / "big", 5)), "of 1.0")


def test_over_a_remote_shell_that_breaks_off(a, b):
    def through(script):
        return ["--rsh", f"sh -c '{script}' sh", "--remote-jobqueue", cli.JOBQUEUE]

    words = ["split", a, f"ap2:{b}", "1", ANYONE]
    assert refusal(*words, *through('sh -c "$2" >/dev/null; exit 255'))["code"] == "connection-failed"
    assert (document("status", a)["fence"]["kind"], len(cli.ads(b))) == ("giving", 3)
    assert refusal("split", a, b.with_name("third"), "1")["code"] == "fenced"
    assert document("split", a, f"ap2:{b}", "4", ANYONE, *through('sh -c "$2"'))["clusters"] == {"1": 5}
    assert (list(inputs(a)), inputs(b)["5.0"], "fence" in document("status", a)) == (
        ["2.0", "3.0", "4.0"],
        "of 1.0",
        False,
    )
    before = tree(a)
    assert refusal("split", a, f"ap2:{b}", "2", *through('sh -c "$2"'))["code"] == "missing-accounts"
    assert tree(a) == before


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.sampled_from(["ann", "bob"]), st.integers(0, 3), st.booleans()), min_size=1, max_size=6),
    st.data(),
)
def test_a_split_and_a_merge_give_the_same_jobs(tmp_path_factory, clusters, data):
    def jobs():
        found = {}
        for job in jobqueue.read(a).jobs():
            ad = {name: value for name, value in job.items() if not name.startswith(("JobQueue", "ClusterId"))}
            if job["Iwd"] == str(a / sandbox_of(*job.id)):
                ad["Iwd"] = tree(Path(job["Iwd"]))
            if manager := ad.get("DAGManJobId"):
                ad["DAGManJobId"] = jobqueue.read(a).job(f"{manager}.0")["Name"]
            found[ad["Name"]] = ad
        return found

    home = Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp()))
    with changing(a := home / "a") as tx:
        for number, (owner, count, is_node) in enumerate(clusters, 1):
            submit_spooled(tx, a) if not count else tx.submit(JOB | {"Owner": owner}, count)
            for proc in range(count or 1):
                tx.set(f"{number}.{proc}", "Name", f"job {number} {proc}")
                if is_node and number > 1:
                    tx.set(f"{number}.{proc}", "DAGManJobId", number - 1)
    before, some = jobs(), data.draw(st.lists(st.integers(1, len(clusters)).map(str), min_size=1))
    moved = jobqueue_tools.split(a, home / "b", some, allow_missing_accounts=True).jobs
    assert len(jobs()) == len(before) - moved
    jobqueue_tools.merge(home / "b", a, retire_source=True, allow_missing_accounts=True)
    assert jobs() == before


def test_a_spool_does_not_take_back_from_a_backup_what_it_gave_away_or_completed(a, b, tmp_path):
    run("snapshot", a, earlier := tmp_path / "earlier")
    run("split", a, b, "2", ANYONE)
    with changing(a) as tx:
        finish(tx, "3.0")
    assert [refusal("merge", earlier, a, cluster)["code"] for cluster in "23"] == ["already-merged"] * 2
    assert document("merge", earlier, a, "3", "--rerun-finished")["jobs"] == 1


def submitted(cluster):
    return f"000 ({cluster:03}.000.000) 2026-12-25 17:30:00 Job submitted from host: <127.0.0.1:1>\n...\n"


@pytest.mark.parametrize("knobs", [[], ["--knob", "SCHEDD_CLUSTER_MAXIMUM_VALUE=1000"]], ids=["plain", "wrapping"])
def test_no_number_is_that_of_a_dags_finished_node(b, tmp_path, knobs):
    (nodes := tmp_path / "nodes.log").write_text("".join(map(submitted, [3, 4, 50, 1])))  # the source's have wrapped
    with changing(tmp_path / "a") as tx:
        tx.submit(JOB | {"Owner": getpass.getuser(), "DAGManNodesLog": str(nodes)})
    report = document("merge", tmp_path / "a", b, "--rewrite-event-logs", *knobs)
    assert (report["clusters"], report["next_cluster"]) == ({"1": 51}, 52)


@pytest.mark.parametrize(
    "content",
    [
        submitted(1) * 2,
        '<c>\n <a n="MyType"><s>SubmitEvent</s></a>\n <a n="Cluster"><i>1</i></a>\n <a n="Proc"><i>0</i></a>\n</c>\n'
        * 2,
        '{\n "Cluster": 1,\n "MyType": "SubmitEvent",\n "Proc": 0\n}\n' * 2,
        None,
    ],
    ids=["text", "xml", "json", "through a link"],
)
def test_an_event_log_that_another_cluster_shares_is_left_alone(b, tmp_path, content):
    (log := tmp_path / "events").write_text(content or submitted(1))
    if not content:
        (tmp_path / "alias").symlink_to(".")
        run("edit", b, "1", "--set", f'UserLog="{tmp_path}/alias/events"')
    with changing(tmp_path / "a") as tx:
        tx.submit(JOB | {"Owner": getpass.getuser(), "UserLog": str(log)})
    assert document("merge", tmp_path / "a", b, "--rewrite-event-logs")["stale_event_logs"] == [str(log)]
    assert log.read_text() == (content or submitted(1))


def test_warnings_name_jobs_by_their_new_ids_and_tell_parallel_ones_apart(b, tmp_path):
    with changing(tmp_path / "running") as tx:
        for universe in (5, 11, 5):
            tx.start(*tx.submit(JOB | {"JobUniverse": universe}))
    warnings = document("merge", tmp_path / "running", b, "--retire-source", ANYONE)["warnings"]
    assert [warning.rpartition(", ")[2] for warning in warnings if "parallel" in warning] == [
        "or lose a node's output: 5.0 (was 2.0)"
    ]
    assert [warning.rpartition(": ")[2] for warning in warnings if "no lease" in warning] == ["4.0 (was 1.0), 3.0"]
    assert cli.ads(b)["5.0"]["JobUniverse"] == 11


def test_jobs_that_nothing_vouches_for_are_held_and_new_ids_start_after_a_gap(a, b, tmp_path):
    """A standby is stopped, and its primary may have gone on all the same."""
    (a / ".schedd_address").touch()
    run("backup", a, tmp_path / "repo")
    run("standby", tmp_path / "repo", standby := tmp_path / "standby", "--once")
    report = document("merge", standby, b, code=1)
    assert (len(report["held"]), report["clusters"]["1"] > 1000, report["next_cluster"] > 1000) == (4, True, True)


def test_a_split_can_drop_claims_without_a_wait(a, tmp_path):
    with changing(a) as tx:
        for job in ("1.0", "2.0"):
            tx.start(job)
            tx.set(job, "StartdIpAddr", "<127.0.0.1:9618>")
    for cluster, flags in (("1", []), ("2", ["--allow-overlap"])):
        run("split", a, tmp_path / "new", cluster, ANYONE, "--drop-claims", *flags)
    assert ["JobCoolDownExpiration" in ad for ad in cli.ads(tmp_path / "new").values()] == [True, False]
