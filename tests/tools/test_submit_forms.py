"""Ads as people have them."""

import pytest

import jobqueue
from tests.support.cli import document, refusal, run
from tests.support.spools import BUSY

LONG = 'Owner = "climate"\nCmd = "/bin/true"\nRank = Mips * 2\n'
JSON = '{"Owner": "climate", "Cmd": "/bin/true", "Rank": "\\/Expr(Mips * 2)\\/"}\n'
XML = '<c><a n="Owner"><s>climate</s></a><a n="Cmd"><s>/bin/true</s></a><a n="Rank"><e>Mips * 2</e></a></c>\n'
BANNER = "\n\n-- Schedd: ap.example.org : <127.0.0.1:9618> @ 12/25/26 17:30:00\n"


@pytest.fixture
def submit(tmp_path):
    def from_text(text, *options, code=0):
        (tmp_path / "ads").write_text(text)
        return document("submit", tmp_path / "spool", "--ads", tmp_path / "ads", *options, code=code)

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        f"{BANNER}{LONG}{BANNER}{LONG}",
        f"RANK = 0\n{LONG}\n{LONG}",
        JSON * 2,
        f"[{JSON}]\n" * 2,
        f'<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n{XML * 2}</classads>\n',
        f'<?xml version="1.0"?>\n<classads>\n{XML}</classads>\n' * 2,
    ],
    ids=["banners", "a name twice", "lines of JSON", "two arrays", "XML", "two XML documents"],
)
def test_two_jobs(submit, tmp_path, text):
    assert submit(text)["jobs"] == ["1.0", "2.0"]
    for job in jobqueue.read(tmp_path / "spool").jobs():
        assert (job["Owner"], job["User"], job["Rank"]) == ("climate", "climate", jobqueue.Expr("Mips * 2"))


@pytest.mark.parametrize(
    "text", [f"<classads>{XML}<c><a", f"<classads>{XML.replace('Mips * 2', '(')}</classads>", JSON + "{"]
)
def test_a_file_that_is_read_only_in_part_is_refused(submit, tmp_path, text):
    submit(text, code=2)
    assert not (tmp_path / "spool").exists()


def test_json_that_went_through_jq(submit, tmp_path):
    assert "--json-expressions" in submit(JSON.replace("\\/", "/"), code=2)["error"]["message"]
    submit(JSON.replace("\\/", "/"), "--json-expressions")
    assert jobqueue.read(tmp_path / "spool").job("1.0")["Rank"] == jobqueue.Expr("Mips * 2")


def test_an_earlier_run_is_dropped_and_named(submit, tmp_path):
    run_state = {"ExitCode": "0", "JobStatus": "4", "Managed": '"External"', "TerminationPending": "true"}
    text = LONG + "LastName = 1\n" + "".join(f"{name} = {value}\n" for name, value in run_state.items())
    assert submit(text)["dropped_attributes"] == list(run_state)
    job = jobqueue.read(tmp_path / "spool").job("1.0")
    assert ([job.get(name) for name in run_state], job["LastName"]) == ([None, 1, None, None], 1)


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        ('regexp("condor_dagman", Cmd)', "manager"),
        ("DAGManJobId > 0", "node of a DAG"),
        ("ClusterId == 10", "factory"),
        ("ClusterId == 15", "spooled"),
    ],
)
def test_an_ad_that_cannot_work_alone(tmp_path, constraint, cause):
    (tmp_path / "ads").write_text(run("q", BUSY, "-long", "-constraint", constraint).stdout)
    message = refusal("submit", tmp_path / "spool", "--ads", tmp_path / "ads")["message"]
    assert (cause in message, "merge" in message, (tmp_path / "spool").exists()) == (True, True, False)


def test_a_routed_job_and_its_copy_are_one_job(submit):
    source = f'{LONG}ClusterId = 7\nProcId = 0\nRoutedToJobId = "8.0"\n\n'
    copy = f'{LONG}ClusterId = 8\nProcId = 0\nRoutedFromJobId = "7.0"\n\n'
    report = submit(copy + source)
    assert (report["jobs"], "copies of 7.0" in report["warnings"][0]) == (["1.0"], True)
    assert submit(copy)["jobs"] == ["2.0"]
    dag = 'Owner = "climate"\nCmd = "/bin/condor_dagman"\nJobUniverse = 7\nClusterId = 9\n'
    assert "ad number 3" in submit(copy + source + dag, code=3)["error"]["message"]


@pytest.mark.parametrize(
    "kind", ["JobUniverse = 11", 'JobMaterializeDigestFile = "/gone"'], ids=["parallel", "factory"]
)
def test_some_clusters_come_only_whole(submit, kind):
    ads = [f"{LONG}{kind}\nClusterId = 7\nProcId = {proc}\nTotalSubmitProcs = 2\n\n" for proc in range(2)]
    assert submit(ads[0], code=3)["error"]["code"] == "not-self-contained"
    assert submit("".join(ads))["jobs"] == ["1.0", "1.1"]
