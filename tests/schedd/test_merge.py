"""Merging, splitting and undeleting, held against a ledger in which the jobs write each start."""

import os
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.support.cli import document, refusal, run
from tests.support.manual import sections
from tests.support.pool import RefusedToStart
from tests.support.processes import eventually
from tests.support.site import EACH_KIND, RUNNING, Site, description, parsed
from tests.support.spools import tree

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acting for the jobs' owner takes root")
WAITS = "requirements = MY.Go =?= true"
DEDICATED = ('DedicatedScheduler = "DedicatedScheduler@ap2@example.org"', "STARTD_ATTRS = DedicatedScheduler")


@pytest.fixture
def two(new_pool):
    with ExitStack() as held:

        def make(old=25, new=25):
            site = Site(new_pool(old), held, knobs=DEDICATED)
            a = site.access_point(new_pool(old), "127.0.0.2", "USE_JOBSETS = true")
            b = site.access_point(new_pool(new), "127.0.0.3", "USE_JOBSETS = true", "SCHEDD_NAME = ap2@example.org")
            b.takes_over_from(a)
            a.start()
            return site, a, b

        yield make


def submit_nested_dag(site, point):
    for node in ("inner1", "inner2", "last"):
        site.manager.write(f"{node}.sub", description(node))
    site.manager.write("inner.dag", "JOB A inner1.sub\nJOB B inner2.sub\nPARENT A CHILD B\n")
    site.manager.write("outer.dag", "SUBDAG EXTERNAL S inner.dag\nJOB L last.sub\nPARENT S CHILD L\n")
    point.pool.output("condor_submit_dag", "outer.dag")
    site.wait_until_running("inner1")


def fill(point, clusters):
    """With jobs of its own that wait."""
    point.start()
    for number in range(clusters):
        point.pool.submit(description(f"native{number}", f"{WAITS}\njobset = shared\nlog = native.log"))
    point.pool.stop()
    return [f"native{number}" for number in range(clusters)]


def end_parallel_job(site, point):
    """By itself. HTCondor 23's schedd and startd can then wait for each other until other jobs' transfers time out."""

    def has_left():
        asked = point.pool.run("condor_q", "-constraint", "JobUniverse == 11", "-af", "ProcId", capture_output=True)
        return (asked.returncode, asked.stdout) == (0, b"")

    site.let_end("parallel")
    eventually(has_left)


@pytest.mark.parametrize("versions", [(23, 23), (25, 25), (23, 25)], ids=str)
def test_take_in_a_dead_schedds_jobs_by_the_runbook(two, versions):
    site, a, b = two(*versions)
    a.pool.submit(description("inset", f"{WAITS}\njobset = shared"))
    a.pool.submit(description("idlespooled", WAITS), "-spool")
    a.pool.submit(description("parallel", "universe = parallel\nmachine_count = 1"))
    site.submit_each_kind(a)
    submit_nested_dag(site, a)
    natives = fill(b, 14)
    a.lose()

    before = tree(site.users)
    words = ["merge", a.spool, b.spool, "--retire-source", "--assume-stopped", *b.relocation]
    assert refusal(*words)["code"] == "event-logs"
    assert (tree(site.users), "fence" in document("status", a.spool)) == (before, False)
    b.follow(sections("merge")["Take in a dead schedd's jobs"], SOURCE=a.spool)
    with pytest.raises(RefusedToStart):
        a.start()
    assert min(int(job.partition(".")[0]) for job, ad in b.pool.ads().items() if "JobQueueFormerCluster" in ad) > 14
    eventually(lambda: b.reconnected() >= len(RUNNING) + 1)
    assert len(set(b.pool.output("condor_q", "-const", 'JobSetName == "shared"', "-af", "JobSetId").split())) == 1

    assert len(parsed(b.jobqueue("review", "--all", "--rerun", "--json"))["released"]) == 1  # its log is in its sandbox
    end_parallel_job(site, b)
    b.pool.output("condor_qedit", "-constraint", "true", "Go", "true")
    site.assert_each_ran_once(b, [*EACH_KIND, *natives, "inset", "idlespooled", "parallel", "inner1", "inner2", "last"])
    b.pool.output("condor_wait", "-wait", "10", "events.log")
    assert "EXITING WITH STATUS 0" in (site.users / "outer.dag.dagman.out").read_text()


@pytest.mark.parametrize("version", [23, 25])
def test_removing_a_merged_dag_takes_its_own_nodes_and_no_others(two, version):
    site, a, b = two(version, version)
    b.start()
    site.submit_dag(b)
    submit_nested_dag(site, a)
    site.wait_until_running("node2")
    theirs = b.pool.ids()
    for point in (a, b):
        point.pool.stop()
    numbers = document("merge", a.spool, b.spool, "--retire-source", "--rewrite-event-logs", *b.relocation)["clusters"]
    b.start()
    eventually(lambda: b.reconnected() >= 2)
    b.pool.output("condor_rm", str(numbers["1"]))
    eventually(lambda: b.pool.ids() == theirs)
    site.let_end()
    eventually(lambda: not b.pool.ids())
    assert site.starts() == Counter(["inner1", "node1", "node2", "node3"])


@pytest.mark.parametrize("version", [23, 25])
def test_split_by_the_runbook(two, version):
    site, a, b = two(version, version)
    site.submit_each_kind(a)
    b.pool.stop()
    a.follow(
        sections("merge")["Split an overloaded schedd"],
        DEST=b.spool,
        RELOCATION=" ".join(b.relocation),
        WHICH='Args is "spooled" || DAGNodeName is "N2"',
    )
    b.start()
    assert (len(a.statuses()), len(b.statuses())) == (3, 3)
    eventually(lambda: (a.reconnected(), b.reconnected()) == (3, 2))
    site.assert_each_ran_once(b)
    eventually(lambda: not a.statuses())
    assert len(a.pool.completed()) == 5
    assert a.pool.output("condor_history", "-const", "JobStatus == 3", "-af", "ClusterId") == ""


def accident(site, point):
    """Returns the names of the jobs that it killed."""
    point.start_service("backup")
    point.pool.submit(description("done"), "-spool")
    site.let_end("done")
    point.pool.submit(description("idle", f"{WAITS}\nperiodic_remove = JobStatus == 5"))
    point.pool.submit(description("onhold", "hold = true"))
    site.submit_each_kind(point)
    submit_nested_dag(site, point)
    point.wait_for_backup()
    point.pool.output("condor_rm", "-all")
    eventually(lambda: not point.pool.ids())
    return [*RUNNING, "inner1"]


@pytest.mark.parametrize("version", [23, 25])
def test_undo_condor_rm_all_by_the_runbook(two, version):
    site, a, _ = two(version, version)
    a.knobs.append("PERIODIC_EXPR_INTERVAL = 1")
    killed = accident(site, a)
    a.services["backup"].terminate()
    a.services["backup"].wait()
    for heading in ("Find out what went", "Bring the jobs back"):
        a.follow(sections("undo-condor-rm")[heading])
    eventually(lambda: all(site.starts()[name] == 2 for name in killed))
    held = [ad["Args"] for ad in a.pool.ads().values() if ad["JobStatus"] == 5]
    assert held == ["onhold"]
    a.pool.output("condor_release", "-all")
    a.pool.output("condor_qedit", "-constraint", "JobStatus == 1", "Go", "true")
    site.assert_each_ran_once(a, [*EACH_KIND, "done", "idle", "onhold", "inner1", "inner2", "last"], twice=killed)


@pytest.mark.parametrize("version", [23, 25])
def test_undo_without_a_stop_by_the_runbook(two, version, monkeypatch):
    site, a, _ = two(version, version)
    odd = '+Odd = "a$(DOLLAR)(b) \\"c\\" # d, e"\n+Each = $(Process) * 2'
    odd += '\n+Late = "$$(Name) $$([1+1]) 5$ $x $$y $(DOLLAR)ENV(HOME)"'
    first = a.pool.submit(description("odd$(Process)", f"{WAITS}\n{odd}", 2))
    was = a.pool.ads(str(first))
    killed = accident(site, a)
    steps = sections("undo-condor-rm")["Without a stop"]
    a.follow(steps)
    ads = a.pool.ads()
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(a.pool.home / "config"))
    again = document("undelete", a.spool, "--live", "--from", site.repository, code=1)
    assert (again["jobs"], a.pool.ads().keys() >= ads.keys()) == ([], True)
    assert [one["job"] for one in again["not_back"]] == ["8"]  # the factory's second job
    for old, ad in was.items():
        new = ads[again["new_ids"][old]]
        differing = {name for name in ad.keys() | new.keys() if ad.get(name) != new.get(name)}
        assert not differing & {
            "Odd",
            "Each",
            "Late",
            "Args",
            "Arguments",
            "Cmd",
            "Iwd",
            "Requirements",
            "Owner",
            "RequestMemory",
        }
    eventually(lambda: all(site.starts()[name] == 2 for name in killed))
    a.pool.output("condor_release", "-all")
    a.pool.output("condor_qedit", "-constraint", "JobStatus == 1", "Go", "true")
    names = [
        *(name for name in EACH_KIND if name != "factory1"),
        "idle",
        "onhold",
        "inner1",
        "inner2",
        "last",
        "odd0",
        "odd1",
    ]
    site.assert_each_ran_once(a, names, twice=killed, without_output=["done"])


@pytest.mark.parametrize("version", [23, 25])
def test_from_history_alone_and_with_a_policy_that_removes_held_jobs(two, version):
    site, a, _ = two(version, version)
    a.knobs.append("PERIODIC_EXPR_INTERVAL = 1")
    a.pool.submit(description("many$(Process)", f"{WAITS}\nperiodic_remove = JobStatus == 5", 2))
    a.pool.output("condor_rm", a.pool.user.pw_name)
    eventually(lambda: not a.pool.ids())
    a.pool.stop()
    run("compact", a.spool, "--keep", "0")
    assert document("undelete", a.spool, a.pool.user.pw_name, "--since", "10m")["jobs"] == ["1.0", "1.1"]
    a.start()
    a.pool.submit(description("witness", "hold = true\nperiodic_remove = JobStatus == 5"))
    eventually(lambda: a.statuses() == {"1.0": 5, "1.1": 5})
    a.pool.output("condor_qedit", "1", "Go", "true")
    a.pool.output("condor_release", "1")
    site.let_end()
    eventually(lambda: not a.pool.ids())
    assert site.starts() == Counter(["many0", "many1"])


def test_live_names_a_job_whose_executable_was_spooled(two, monkeypatch):
    site, a, _ = two(23, 23)
    a.pool.submit(description("copied", f"{WAITS}\ncopy_to_spool = true"))
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(a.pool.home / "config"))
    run("backup", a.spool, site.repository)
    a.pool.output("condor_rm", "1")
    eventually(lambda: not a.pool.ids())
    report = document("undelete", a.spool, "--live", "--from", site.repository, code=1)
    assert ([one["job"] for one in report["not_back"]], report["jobs"]) == (["1.0"], [])
