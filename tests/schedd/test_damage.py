"""The forecast and the repair, held against real schedds. DAMAGE_SEEDS=0:500 runs more of the seeded cases."""

import os
import random
import re

import pytest

import jobqueue
from jobqueue.classad import syntax
from jobqueue_tools import check, repair
from tests.support.damage import damaged, jobs_named, originals
from tests.support.pool import INERT, RefusedToStart
from tests.support.spools import CASES, CLEAN, case_log, spool_with

SEEDS = range(*map(int, os.environ.get("DAMAGE_SEEDS", "0:40").split(":")))
RARE_SEEDS = (755, 981, 1625, 1626)  # half a key, half a last record, a finished job that is touched
ORIGINALS = originals()


@pytest.mark.parametrize("name", CASES)
def test_a_schedd_lists_what_the_case_asks_for_after_repair(pool, tmp_path, name):
    case, spool = CASES[name], spool_with(tmp_path, case_log(name))
    report = repair(spool)
    spool_with(pool.spool, (spool / "job_queue.log").read_bytes())
    listed = pool.start(*INERT).ads("-attributes", ",".join(["ClusterId,ProcId,JobStatus,HoldReason", *_named(case)]))
    assert sorted(listed) == sorted({*case["intact"], *case["suspect"]} - {*report.lost})
    assert {*report.lost} <= {*case["suspect"]}
    for job, ad in listed.items():
        assert ad.get("HoldReason", "").startswith("jobqueue repair") == (job in case["suspect"])
        assert {name: ad.get(name) for name in case["values"].get(job, {})} == case["values"].get(job, {})


def _named(case):
    return [name for values in case["values"].values() for name in values]


@pytest.mark.parametrize(
    "line", [b"101 2.1 Job ", b"101 2.1 Job Machine\0\0", b"101 2.1 Job Machine ", b"101 2x.1 Job a"]
)
def test_quirks_of_the_schedds_reader(pool, tmp_path, line):
    log = CLEAN.replace(b"101 2.1 Job Machine", line)
    assert check(spool_with(tmp_path, log)).schedd.jobs == len(pool.jobs_on(log))


@pytest.mark.parametrize(
    "before", [CLEAN, CLEAN[: CLEAN.index(b"105 ")], CLEAN + b"105 \n"], ids=["end", "start", "open"]
)
@pytest.mark.parametrize(
    "tail", [b"101 9.0 Job Ma\0\0", b"101 9.0 Job ", b"101 9.0 Job", b"102 1.0 ", b"104 1.0 ProcId "]
)
def test_a_last_line_without_its_newline(pool, tmp_path, before, tail):
    spool, listed = spool_with(tmp_path, before + tail), pool.jobs_on(before + tail)
    forecast = check(spool).schedd
    assert (forecast.starts, forecast.jobs) == (listed is not None, len(listed or ()))
    assert repair(spool).kept == len(pool.jobs_on((spool / "job_queue.log").read_bytes()))


@pytest.mark.parametrize("seed", sorted({*SEEDS, *RARE_SEEDS}))
def test_seeded_damage(pool, tmp_path, seed):
    log, harm = damaged(seed, ORIGINALS)
    spool, listed = spool_with(tmp_path, log), pool.jobs_on(log)
    try:
        forecast = check(spool).schedd
    except jobqueue.UnreadableError:
        assert not listed, harm
        return
    assert (forecast.starts, forecast.jobs) == (listed is not None, len(listed or ())), harm
    assert not {*forecast.loses} & {*(listed or ())}, harm

    report = repair(spool)
    repaired = (spool / "job_queue.log").read_bytes()
    after = listed if repaired == log else pool.jobs_on(repaired)
    assert after is not None, harm
    finished = {str(job.id) for job in jobqueue.read(spool).jobs("JobStatus == 3 || JobStatus == 4")} if log else set()
    assert report.kept - len(finished) <= len(after) <= report.kept, harm
    reported = {*report.lost, *(fate.job for fate in report.never_queued)}
    assert jobs_named(log) - {*after} - finished <= reported, harm
    if listed is not None and len({*listed}) == len(listed) and {*listed} <= {*after}:
        # Clearing a finished job away is no loss, though repair keeps one on hold when damage has touched it.
        had_finished = {fate.job for fate in report.held_jobs if re.search("it was (completed|removed)", fate.reason)}
        assert {*after} - {*listed} - finished - had_finished <= {*forecast.loses}, harm


def test_every_value_is_judged_as_the_schedd_judges_it(pool):
    """Told not to be strict, a schedd names each bad value in its own log and goes on."""
    chance = random.Random(1)
    words = [
        *[
            "0",
            "1",
            "08",
            "010",
            "1.5",
            ".",
            "e",
            "E",
            "1e5",
            "-",
            "+",
            "!",
            "(",
            ")",
            "[",
            "]",
            "{",
            "}",
            ",",
            ";",
            "=",
            "==",
            "=?=",
            "?",
            ":",
            "?:",
            "&&",
            "a",
            "b",
            "is",
            "true",
            "undefined",
            "f(",
            "//",
            "/*",
            "*/",
        ]
    ]
    words += ['"', '"a"', '\\"', "\\", "'", "'a'", " ", " ", "\t", "\r", "é", "#", "$", "0x", "K", "_", "MY.", "9" * 20]
    texts = {"".join(chance.choices(words, k=chance.randint(1, 5))).strip() for _ in range(6000)} - {""}
    # After the operator ?: HTCondor 23 overlooks some junk. 25 does not, and its judgement is the one that we follow.
    values = sorted(text.encode() for text in texts if pool.version > 23 or "?:" not in text)
    spool_with(pool.spool, CLEAN + b"".join(b"103 1.0 V%d %s\n" % pair for pair in enumerate(values)))
    pool.start(*INERT, "CLASSAD_LOG_STRICT_PARSING = false", "MAX_SCHEDD_LOG = 0")
    said = (pool.home / "log/SchedLog").read_bytes()
    refused = {*re.findall(rb"strict classad parsing failed for expression: (.*)\n", said)}
    assert 100 < len(refused) < len(values) - 100
    assert [value for value in values if syntax.is_valid(value) == (value in refused)] == []


@pytest.mark.parametrize("text", ["", "junk\n", "minimum compatible spool version 2\ncurrent spool version 2\n"])
def test_a_bad_spool_version_stops_the_schedd_as_forecast(pool, text):
    (spool_with(pool.spool, CLEAN) / "spool_version").write_text(text)
    assert not check(pool.spool).schedd.starts
    with pytest.raises(RefusedToStart):
        pool.start(*INERT)
