"""Ads that condor_q has printed, as a source."""

import codecs
import gzip
import re

import pytest

from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.spools import BUSY, SAMPLES, comparable, expected_ads

LONG = SAMPLES / "busy-25/expected/condor_q.long"


@pytest.fixture(params=["-long", "-json", "-jsonl", "-xml"])
def dump(request, tmp_path):
    (file := tmp_path / "dump").write_text(run("q", BUSY, request.param).stdout)
    return file


@pytest.mark.slow
def test_each_form_gives_the_queue_back(dump):
    assert cli.ads(dump) == cli.ads(BUSY)
    run("diff", BUSY, dump)
    counts = (
        {name: found[name] for name in ("jobs", "owners", "flocked", "unmaterialized")}
        for found in (document("status", one) for one in (dump, BUSY))
    )
    assert next(counts) == next(counts)
    assert document("stats", dump, "--by", "hold-reason") == document("stats", BUSY, "--by", "hold-reason")


@pytest.mark.slow
@pytest.mark.parametrize("recording", ["busy-23", "busy-25"])
@pytest.mark.parametrize("name", ["condor_q.long", "condor_q.json"])
def test_a_real_dump(recording, name):
    assert comparable(cli.ads(SAMPLES / recording / "expected" / name)) == comparable(expected_ads(recording))


def test_run_times_are_those_of_the_dumps_moment():
    expected = LONG.with_name("condor_q.txt").read_text()
    assert run("q", LONG).stdout.split("\n")[3:] == expected.split("\n")[3:]


@pytest.mark.parametrize(
    "saved",
    [lambda text: text.replace(b"\n", b"\r\n"), lambda text: codecs.BOM_UTF8 + text, gzip.compress],
    ids=["Windows", "a byte order mark", "gzip"],
)
def test_as_it_may_be_saved(tmp_path, saved):
    (file := tmp_path / "dump").write_bytes(saved(LONG.read_bytes()))
    done = run("q", file, "-long")
    assert (done.stdout, done.stderr) == (run("q", LONG, "-long").stdout, "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LONG.read_bytes() * 2, "job 1.0 twice"),
        (LONG.read_text().encode("utf-16"), "UTF-16"),
        (re.sub(rb"\nProcId = .*", b"", LONG.read_bytes()), "no ClusterId and ProcId"),
        (LONG.with_name("condor_q.json").read_bytes()[:9000], "line"),
    ],
    ids=["two schedds", "UTF-16", "a projection", "cut"],
)
def test_what_cannot_be_a_queue(tmp_path, content, cause):
    (file := tmp_path / "dump").write_bytes(content)
    error = refusal("status", file)
    assert (error["code"], cause in error["message"]) == ("bad-dump", True)


def test_a_long_dump_that_is_cut_between_lines_gets_a_warning(tmp_path):
    (file := tmp_path / "dump").write_text(LONG.read_text().rpartition("\nUser =")[0])
    assert "cut short" in run("status", file).stderr


def test_it_is_never_safe_and_cannot_be_restored(tmp_path):
    (file := tmp_path / "dump").write_text("[]\n")
    report = document("shutdown-check", file, code=3)
    assert (report["verdict"], "record of the past" in report["error"]["message"]) == ("unknown", True)
    assert refusal("restore", LONG, tmp_path / "spool")["code"] == "not-a-log"
