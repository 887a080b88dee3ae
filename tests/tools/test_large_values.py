"""One user's odd job never stops the work on everyone else's."""

import pytest

import jobqueue
from jobqueue.classad import syntax
from jobqueue.log import file
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.spools import append, transaction

pytestmark = pytest.mark.slow
NESTED = "ifThenElse(A == 0, 1, " * 200 + "true" + ")" * 200
CHAINED = "A == 0 ? 1 : " * 700 + "true"
CLAUSES = " || ".join(f'(Machine =?= "node-{number}" && A is 1)' for number in range(7000))
LARGE = pytest.mark.parametrize("value", [NESTED, CHAINED, CLAUSES], ids=["nested", "chained", "clauses"])


@LARGE
def test_it_is_loaded_and_copied_as_written(clean, tmp_path, value):
    append(clean, transaction(f"103 2.0 Big {value}"))
    assert document("status", clean, "--index", tmp_path / "index.db")["jobs"]["idle"] == 6
    run("backup", clean, tmp_path / "repo")
    run("restore", tmp_path / "repo", tmp_path / "back", "--keep-source")
    assert cli.ads(tmp_path / "back")["2.0"]["Big"] == f"/Expr({value})/"
    assert cli.events("log", clean, "2.0")[-1]["changes"]["Big"]["new"] == f"/Expr({value})/"
    codes = [finding["code"] for finding in document("check", clean)["findings"]]
    assert codes == ([] if value is CLAUSES else ["deep-value"])
    run("edit", clean, "2.0", "--delete", "Big")
    run("rm", clean, "2.0")


@LARGE
def test_only_a_question_that_needs_it_gives_error_and_names_the_job(clean, value):
    append(clean, transaction(f"103 2.0 Big {value}"))
    assert run("q", clean, "2", "-af", "Owner").stderr == ""
    asked = run("q", clean, "2", "-af", "Big")
    assert (asked.stdout, "2.0 (Big)" in asked.stderr) == ("error\nundefined\n", True)
    assert "2.0 (Big)" in document("hold", clean, "--constraint", "Big =!= true")["warnings"][0]
    with pytest.warns(UserWarning, match=r"2\.0 \(Big\)"):
        assert jobqueue.read(clean).jobs("Big") == []


@LARGE
@pytest.mark.parametrize("harm", [lambda text: text[: len(text) // 2] + "(", lambda text: text + "103 1.0 A 1"])
def test_damage_in_it_is_still_seen(value, harm):
    assert syntax.is_valid(value.encode())
    assert not syntax.is_valid(harm(value + " ").encode())


def test_what_htcondor_25_could_not_load_is_not_written(clean):
    assert "nested" in run("edit", clean, "1.0", "--set", f"Big={NESTED}", code=2).stderr
    run("edit", clean, "1.0", "--set", f"Big={CLAUSES}")


@pytest.mark.parametrize("cure", [["rm", "2.1"], ["edit", "2.1", "--delete", "Long"]], ids=["rm", "edit"])
def test_a_line_past_the_limit_is_named_and_can_be_got_rid_of(clean, monkeypatch, cure):
    monkeypatch.setattr(file, "MAX_LINE_BYTES", 1 << 20)
    line = (clean / "job_queue.log").read_bytes().count(b"\n") + 2
    append(clean, transaction(f'103 2.1 Long "{"x" * (1 << 20)}"'))
    error = refusal("status", clean)
    assert (error["code"], f"line {line} " in error["message"]) == ("limit", True)
    assert "Long of job 2.1" in error["message"]
    run(cure[0], clean, *cure[1:])
    assert document("check", clean)["schedd"]["jobs"] == (5 if cure[0] == "rm" else 6)
    run("log", clean)


def test_a_chain_that_crashes_a_schedd_is_not_written_and_is_found(clean):
    chain = " || ".join(f"x =?= {number}" for number in range(50_000))
    assert "crash a schedd" in run("edit", clean, "1.0", "--set", f"Big={chain}", code=2).stderr
    append(clean, transaction(f"103 2.0 Big {chain}"))
    (finding,) = document("check", clean)["findings"]
    assert (finding["code"], finding["jobs"]) == ("huge-value", ["2.0"])
