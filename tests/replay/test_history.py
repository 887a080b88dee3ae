"""The history files. tests/schedd/test_history.py holds the command against condor_history."""

import codecs
import gzip
import re
import shutil
import subprocess

import pytest

import jobqueue_replay
from jobqueue.history_format import records
from jobqueue.zstd import zstd
from tests.benchmarks.history import make_history
from tests.support.cli import JOBQUEUE, document, refusal, run
from tests.support.spools import BUSY, ROTATED

TEXT = (ROTATED / "history").read_bytes()
RECORDS = re.findall(rb"(?s).*?\n\*\*\* [^\n]*\n", TEXT)
OLDEST_FIRST = ["5.0", "3.0", "3.1", "3.2", "3.3", "3.4", "3.5", "4.1"]


def ids(*words):
    return run("history", *words, "-af:j", "Owner").stdout.split()[::2]


@pytest.mark.parametrize("block", [50, 3000, 1 << 16])
def test_rotated_files_from_either_end_in_blocks_of_any_size(rotated, monkeypatch, block):
    monkeypatch.setattr(records, "_FIRST_BYTES", block)
    (rotated / "history.20261224T000000.gz").write_bytes(gzip.compress(b"".join(RECORDS[:2])))
    (rotated / "history.20261225T000000").write_bytes(b"".join(RECORDS[2:5]))
    (rotated / "history").write_bytes(b"".join(RECORDS[5:]))
    assert (ids(rotated, "-forwards"), ids(rotated)) == (OLDEST_FIRST, OLDEST_FIRST[::-1])
    assert run("history", rotated).stdout.count("OWNER") == run("history", rotated, "--csv").stdout.count("Owner") == 1


@pytest.mark.slow
@pytest.mark.parametrize("way", ["snapshot", "backup"])
def test_from_a_copy(rotated, tmp_path, way, plain_and_encrypted):
    shutil.move(rotated / "history", elsewhere := tmp_path / "done")
    (tmp_path / "done.20261224T000000").write_bytes(zstd.compress((BUSY / "history").read_bytes()))
    run(way, rotated, tmp_path / "copy", "--knob", f"HISTORY={elsewhere}")
    assert ids(tmp_path / "copy", "-forwards") == ["7.0", "18.0", "10.0", *OLDEST_FIRST]


@pytest.mark.parametrize(
    ("words", "jobs"),
    [
        (["3.1", "genomics"], ["3.1", "5.0"]),
        (["3", "-const", "ProcId > 3"], ["3.5", "3.4"]),
        (["-limit", "2"], ["4.1", "3.5"]),
        (["3", "-scanlimit", "2"], ["3.5"]),
        (["-since", "3.4"], ["4.1", "3.5"]),
        (["--until", "2026-12-25T17:30:20Z"], ["5.0"]),
        (["--since", "1m"], []),
        (["--host", "localhost", "-match", "1", "-forwards"], ["5.0"]),
        (['a" || true || "'], []),
    ],
)
def test_selections(words, jobs):
    assert ids(ROTATED, *words) == jobs


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: codecs.BOM_UTF8 + text,
        lambda text: text[:-1],
        lambda text: text.replace(b"\nCmd", b"\n\nCmd") + b"\n",
    ],
    ids=["Windows", "a byte order mark", "no last newline", "empty lines"],
)
def test_a_file_as_it_may_be_saved(tmp_path, saved):
    (file := tmp_path / "saved").write_bytes(saved(TEXT))
    done = run("history", file, "-json")
    assert (done.stdout, done.stderr) == (run("history", ROTATED, "-json").stdout, "")


@pytest.mark.slow
def test_a_record_torn_anywhere_is_named_and_never_mixed_into_the_next(tmp_path):
    whole = {str(job.id): dict(job) for job in jobqueue_replay.history(ROTATED)}
    for cut in [*range(1, 120), *range(120, len(RECORDS[1]), 37), *range(len(RECORDS[1]))[-110:]]:
        (file := tmp_path / "torn").write_bytes(RECORDS[0] + RECORDS[1][:cut] + b"".join(RECORDS[2:]))
        warnings = []
        found = {str(job.id): dict(job) for job in jobqueue_replay.history(file, warn=warnings.append)}
        assert [job for job, ad in found.items() if ad != whole[job]] == [], cut
        assert warnings, cut
        assert (len(found) >= 6, re.search(r"offset \d{4}: ", warnings[0]) is not None) == (True, True), cut
        assert cut > len(RECORDS[1]) - 110 or f"offset {len(RECORDS[0])}:" in warnings[0]


def test_zeros_and_a_last_record_that_is_being_written(tmp_path):
    (file := tmp_path / "history").write_bytes(TEXT[:100] + bytes(50) + TEXT[150:] + RECORDS[0][:200])
    done = run("history", file, "-af:j", "Owner")
    assert (done.stdout.split()[::2], done.stderr.count("skipped")) == (OLDEST_FIRST[:0:-1], 2)


def test_a_value_that_does_not_parse(tmp_path):
    (file := tmp_path / "history").write_bytes(RECORDS[0] + RECORDS[1].replace(b'"physics1"', b'"physics1', 1))
    done = run("history", file, "-af:j", "Owner")
    assert (done.stdout, "job 3.0 is damaged" in done.stderr) == ("5.0 genomics\n", True)


def test_what_is_no_history(tmp_path):
    assert refusal("history", BUSY.parent / "expected/condor_q.long")["code"] == "not-a-history"
    for place in (tmp_path, tmp_path / "typo"):
        assert refusal("history", place)["code"] == "missing-history"
    assert document("history", ROTATED, "-epochs") == []


def test_secrets_stay_out(tmp_path):
    (file := tmp_path / "history").write_bytes(RECORDS[0].replace(b"\nCmd", b'\nClaimId = "<1.2.3.4>#1#2#hush"\nCmd'))
    for words in (["-long"], ["-json"], ["-af", "ClaimId"], ["-af", "strcat(claimid)"]):
        assert "hush" not in run("history", file, *words).stdout


@pytest.mark.slow
def test_a_long_file_is_read_on_two_cores_in_order(tmp_path):
    make_history(file := tmp_path / "history", 9000)
    listed = subprocess.run(
        [JOBQUEUE, "history", file, "-scanlimit", "8990", "-af", "Args"], capture_output=True, check=True
    )
    assert list(map(int, listed.stdout.split())) == list(range(8999, 9, -1))
