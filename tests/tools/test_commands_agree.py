"""A flag or a word means the same in every command that takes it."""

import json

import pytest

from tests.support import cli
from tests.support.cli import document, run
from tests.support.spools import BUSY, SAMPLES, tree

pytestmark = pytest.mark.slow
BOTH = ("--constraint", "ClusterId == 2 // a comment", "--constraint", "ProcId == 1 || ProcId == 7")


def test_every_constraint_counts(clean, tmp_path):
    assert list(cli.ads(clean, *BOTH)) == ["2.1"]
    assert {event["job"] for event in cli.events("log", clean, *BOTH)} == {"2.1"}
    assert document("split", clean, tmp_path / "new", *BOTH, "--dry-run", "--allow-missing-accounts")["clusters"] == {
        "2": 2
    }
    for command in ("hold", "release", "rm"):
        assert document(command, clean, *BOTH)["jobs"] == ["2.1"]
    run("rm", clean, "1.1")
    assert document("undelete", clean, *BOTH)["jobs"] == ["2.1"]
    run("rm", clean, "--constraint", "false) || (true", "--constraint", "true", code=2)


def test_a_second_constraint_does_not_change_the_first(clean):
    run("edit", clean, "1.0", "--set", "R=0.1234567890123456789")
    assert document("hold", clean, "--constraint", "R == 0.1234567890123456789", "--constraint", "true")["jobs"] == [
        "1.0"
    ]


def test_a_cluster_may_have_a_dot_after_it(clean):
    both = ["2.0", "2.1"]
    assert list(cli.ads(clean, "2.")) == document("rm", clean, "2.")["jobs"] == both
    assert sorted({event["job"] for event in cli.events("log", clean, "2.")}) == both
    assert sorted(run("history", clean, "2.", "-af:j").stdout.split()) == both
    assert document("undelete", clean, "2.")["jobs"] == both
    assert list(cli.ads(BUSY, "-dag", "17.")) == list(cli.ads(BUSY, "-dag", "17")) != ["17.0"]


def test_an_owner_may_start_with_a_digit(clean):
    run("edit", clean, "2", "--set", 'Owner="3dlab"')
    assert "Owner ==" in run("rm", clean, "3dlab", code=2).stderr
    run("rm", clean, "1", "2")
    assert document("undelete", clean, "3dlab")["jobs"] == ["2.0", "2.1"]


@pytest.mark.parametrize(
    "words",
    [
        ["log", "--since", ""],
        ["history", "--until", ""],
        ["history", "-constraint", ""],
        ["history", "-limit", "-1"],
        ["shutdown-check", "--now", ""],
    ],
    ids=" ".join,
)
def test_an_empty_or_negative_value_is_wrong_usage(words):
    run(words[0], BUSY, *words[1:], code=2)


@pytest.mark.parametrize("words", [["hold", "1"], ["compact"], ["repair"]], ids=" ".join)
def test_a_dry_run_in_place_works_beside_a_schedd_and_warns(clean, words):
    (clean / ".schedd_address").touch()
    assert "would be refused" in run(words[0], clean, *words[1:], "--dry-run").stderr


def test_a_fence_is_told_of_once(clean):
    run("rm", clean, "1")
    run("fence", clean)
    log = clean / "job_queue.log"
    for words in (["undelete", clean], ["stats", clean, "--by", "host"], ["log", "--log", log], ["usage", clean]):
        said = run(*words).stderr
        assert (said.count("is fenced"), "finds errors" in said) == (1, False), words


def test_csv_has_its_headings_without_a_job():
    for command in ("q", "history"):
        assert run(command, BUSY, "9999", "--csv", "-af", "Owner").stdout == "ID,Owner\n"


def test_an_output_flag_without_effect_is_told_of():
    assert "-attributes counts only" in run("q", BUSY, "-attributes", "Owner").stderr
    assert "-batch counts only" in run("q", BUSY, "-batch", "-json").stderr
    assert run("q", BUSY, "-totals", "-af", "Held").stdout == "4\n\n"


def test_a_flag_that_is_refused_gives_an_error_document():
    assert json.loads(run("q", BUSY, "-analyze", "-json", code=2).stdout)["error"]["code"] == "invalid-value"


def test_a_dump_has_no_position(tmp_path):
    dump = SAMPLES / "busy-25/expected/condor_q.long"
    assert document("status", dump)["position"] is None
    assert "position" not in run("status", dump).stdout
    assert "log_offset" not in run("status", dump, "--prometheus").stdout
    run("status", dump, "--index", tmp_path / "index.db", code=2)
    assert not tree(tmp_path)


def test_a_report_as_json(clean, tmp_path):
    assert document("report", clean, page := tmp_path / "r.html") == {"dry_run": False, "page": str(page)}
