"""The commands give from PostgreSQL what they give from the spools."""

import json
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobqueue
from jobqueue.classad import syntax
from jobqueue_replay.index.columns import JOB_COLUMNS
from jobqueue_replay.index.postgres.pushdown import Filter
from jobqueue_replay.index.postgres.reading import open_fleet
from tests.support import cli
from tests.support.cli import document, run
from tests.support.spools import BUSY, RECORDINGS, ROTATED, SAMPLES, append, stopped_copy, transaction

pytestmark = pytest.mark.slow
SPOOLS = {name: SAMPLES / name / "spool" for name in RECORDINGS}


@pytest.fixture(scope="module")
def site(postgres):
    url = postgres.new_database()
    for name, spool in SPOOLS.items():
        run("index", spool, url, "--name", name)
    return url.replace("writer", "reader")


def untitled(output):
    return re.sub(r"-- (Spool|Index): .*", "", output)


@pytest.mark.parametrize(
    "flags",
    [
        *["", "-hold", "-run", "-idle", "-batch", "-dag", "-factory", "-totals", "-long", "-xml", "--csv"],
        *["2 5.0 PHYSICS1", "physics2@example.org -af:jh Cmd", "-dag 12", "-batch 12.0", "-limit 3", "nobody"],
        *["-const JobStatus==5 -format %s Owner", '-const Owner=="Physics1"&&RequestMemory>1', "--host LOCALHOST"],
    ],
)
def test_q_of_one_access_point(site, flags, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000.0)
    for name in ("busy-23", "busy-25", "factory-only-25"):
        ours, theirs = run("q", site, "-name", name, *flags.split()), run("q", SPOOLS[name], *flags.split())
        assert untitled(ours.stdout) == untitled(theirs.stdout)


@pytest.mark.parametrize(
    "flags",
    [
        *[
            "",
            "-long",
            "-json -limit 2",
            "--csv",
            "-forwards -af:j Owner",
            "PHYSICS1 4",
            "-scanlimit 2 -const ProcId>0",
        ],
        *["-since 4.0", "-const ExitCode==0", "--host localhost", "--since 2026-12-25T17:30:20Z", "--until 2026-12-25"],
    ],
)
def test_history_of_one_access_point(site, flags):
    for name, spool in (("busy-23", SPOOLS["busy-23"]), ("rotated-25", ROTATED)):
        assert (
            run("history", site, "--name", name, *flags.split()).stdout == run("history", spool, *flags.split()).stdout
        )


@pytest.mark.parametrize("command", ["q", "history"])
def test_the_whole_fleet_has_the_access_point_as_a_column(site, command):
    each = {name: document(command, spool) for name, spool in SPOOLS.items()}
    ours = document(command, site)
    expected = [json.dumps(ad | {"schedd": name}, sort_keys=True) for name, ads in each.items() for ad in ads]
    assert sorted(json.dumps(ad, sort_keys=True) for ad in ours) == sorted(expected)
    pairs = [[ad["schedd"], f"{ad['ClusterId']}.{ad['ProcId']}"] for ad in ours]
    assert [line.split(",")[:2] for line in run(command, site, "--csv").stdout.splitlines()] == [
        ["schedd", "ID"],
        *pairs,
    ]
    rows = [line.split()[:2] for line in run(command, site).stdout.splitlines()]
    assert [row for row in rows if row and row[0] in SPOOLS] == pairs
    only = run(command, site, "-const", 'schedd == "busy-23"', "-af", "schedd", "-limit", "2")
    assert only.stdout == "busy-23\n" * 2
    assert len(document(command, site, "-limit", len(ours) - 1)) == len(ours) - 1


def test_totals_add_up(site):
    each, ours = {name: document("status", spool) for name, spool in SPOOLS.items()}, document("status", site)
    assert {one["schedd"]: one["jobs"] for one in ours["access_points"]} == {name: each[name]["jobs"] for name in each}
    assert ours["jobs"] == {part: sum(one["jobs"][part] for one in each.values()) for part in ours["jobs"]}
    assert ours["unmaterialized"] == sum(one["unmaterialized"] for one in each.values()) > 0
    spools, index = document("fleet", *SPOOLS.values()), document("fleet", site)
    assert [one["totals"] for one in index["sources"]] == [one["totals"] for one in spools["sources"]]
    assert re.search(r"busy-25 +30 ", run("status", site).stdout)
    metrics = run("status", site, "--name", "busy-25", "--prometheus").stdout
    assert 'jobqueue_jobs{status="held"}' in metrics
    assert "jobqueue_index_stale" in metrics


def test_a_job_is_found_by_its_id_before_a_merge(clean, url):
    append(clean, transaction("103 03.-1 JobQueueFormerCluster 77"))
    run("index", clean, url, "--name", "ap1")
    assert list(cli.ads(url, "77.1")) == ["3.1"]


@pytest.mark.parametrize(
    "command",
    [
        "q --at 1:0",
        "q --show-secrets",
        "history -epochs",
        "status --ads",
        "status --prometheus",
        "log",
        "shutdown-check",
    ],
)
def test_what_an_index_cannot_answer_is_refused(site, command):
    name, *flags = command.split()
    assert run(name, site, *flags, code=None).exit_code in (2, 3)


def test_an_unknown_name_lists_the_known(site):
    assert "busy-23, busy-25" in cli.refusal("q", site, "--name", "ap9")["message"]
    run("q", BUSY, "--name", "ap9", code=2)


@pytest.fixture(scope="module")
def odd_queue(postgres, tmp_path_factory):
    spool, url = stopped_copy(BUSY, tmp_path_factory.mktemp("odd") / "spool"), postgres.new_database()
    odd = {"1.0": "1.5", "2.0": "true", "2.1": '"1"', "5.0": "-0.5", "3.0": "1e30", "4.0": "ProcId + 1"}
    append(spool, transaction(*(f"103 {job} numjobstarts {value}" for job, value in odd.items())))
    append(spool, transaction('103 1.0 JobBatchName "a||b"', '103 2.0 JobBatchName "A"', "103 2.1 JobBatchName 1"))
    run("index", spool, url, "--name", "ap1")
    with open_fleet(url) as fleet:
        yield spool, fleet


COMPARISONS = st.builds(
    "{} {} {}".format,
    st.sampled_from(["NumJobStarts", "MY.JobStatus", "jobbatchname", "Owner", "ProcId", "TARGET.Owner", "Project"]),
    st.sampled_from(["==", "=?=", "is", "<", "<=", ">", ">=", "!=", "=!="]),
    st.sampled_from(["0", "1", "-1", "5", '"a"', '"a||b"', '"1"', '"PHYSICS1"', "1.5", "undefined"]),
)
CONSTRAINTS = st.recursive(
    COMPARISONS,
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["({} || {})", "{} || {}", "{} && {}", "!({}) || ({})", "({} || {}) == 0"]),
        inner,
        inner,
    ),
    max_leaves=4,
)


@given(CONSTRAINTS)
def test_sql_never_leaves_out_a_job_that_a_constraint_selects(odd_queue, constraint):
    (spool, fleet), chosen = odd_queue, Filter(JOB_COLUMNS)
    chosen.fitting([syntax.expression(constraint)])
    wanted = {str(job.id).encode() for job in jobqueue.read(spool).jobs(constraint)}
    assert wanted <= set(fleet.queue("ap1", chosen).job_keys())


@pytest.mark.parametrize("constraint", ["JobStatus == 5", '(Owner == "PHYSICS1" || ProcId == 1) && ClusterId <= 9'])
def test_sql_does_narrow_the_jobs_down(odd_queue, constraint):
    (spool, fleet), chosen = odd_queue, Filter(JOB_COLUMNS)
    chosen.fitting([syntax.expression(constraint)])
    assert 0 < len(fleet.queue("ap1", chosen).job_keys()) == len(jobqueue.read(spool).jobs(constraint)) < 30


def test_a_list_of_spools_is_read_in_parallel_and_in_order(tmp_path):
    listed = [*map(str, SPOOLS.values()), str(tmp_path / "none")]
    (tmp_path / "list").write_text("\ufeff# access points\r\n\r\n" + " \r\n".join(listed[1:]))
    with cli.running("fleet", listed[0], "--sources-from", tmp_path / "list", "--json", stdout=-1) as process:
        forked = json.load(process.stdout)
        assert process.wait() == 3
    alone = document("fleet", *listed, code=3)
    assert [one | {"age_s": 0, "warnings": []} for one in forked["sources"]] == [
        one | {"age_s": 0, "warnings": []} for one in alone["sources"]
    ]
