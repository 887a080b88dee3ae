import dataclasses
import gzip
import re

import pytest

import jobqueue
import jobqueue_replay
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.spools import BEFORE_ACCIDENT, ROTATED, append, comparable, expected_ads, transaction

BEFORE = comparable(expected_ads("rotated-25", "before_rm.json"))


@pytest.mark.parametrize("at", [BEFORE_ACCIDENT, "1798219823", "2026-12-25T18:30:23+01:00", "3:20596", "3:20700"])
def test_a_second_before_the_accident(at):
    assert comparable(cli.ads(ROTATED, "--at", at)) == BEFORE
    assert "reached position 3:20596" in run("status", ROTATED, "--at", at).stderr


def test_from_python():
    assert "3.0" in jobqueue_replay.read(ROTATED, at=BEFORE_ACCIDENT)
    assert "3.0" not in jobqueue_replay.read(ROTATED, at="2026-12-25T17:30:25Z")


def test_without_stamps_it_estimates_and_says_so(rotated):
    for log in rotated.glob("job_queue.log*"):
        log.write_bytes(re.sub(rb"(?m)^106 #.*", b"106 ", log.read_bytes()))
    assert comparable(cli.ads(rotated, "--at", BEFORE_ACCIDENT)) == BEFORE
    assert "SCHEDD_JOB_QUEUE_TIMESTAMPS" in run("q", rotated, "--at", BEFORE_ACCIDENT).stderr
    assert document("status", rotated, "--at", BEFORE_ACCIDENT)["reached"]["estimated"]


def test_what_history_cannot_tell_is_an_error(rotated):
    assert refusal("status", rotated, "--at", "2026-12-25T17:00:00Z")["code"] == "before-history"
    assert refusal("status", rotated, "--at", "5:9999999")["code"] == "after-history"
    (rotated / "job_queue.log.3").unlink()
    for at in (BEFORE_ACCIDENT, "3:20596"):
        assert refusal("status", rotated, "--at", at)["code"] == "history-gap"


def test_a_position_before_its_generations_first_state_is_refused_and_offset_0_stands_for_that_state():
    for at, code in (("3:100", 3), ("2:30", 3), ("02:30", 2), ("3:00", 2)):
        assert "A time is written with its date" in run("q", ROTATED, "--at", at, code=code).stderr
    assert "3.5" in cli.ads(ROTATED, "--at", "3:0")


def test_another_queues_position_is_refused(clean, tmp_path):
    run("snapshot", clean, tmp_path / "copy.tar.zst")
    position = jobqueue.read(clean).position
    for source in (clean, tmp_path / "copy.tar.zst"):
        assert len(jobqueue_replay.read(source, at=position).jobs()) == 6
        with pytest.raises(jobqueue.RefusedError, match="another queue"):
            jobqueue_replay.read(source, at=dataclasses.replace(position, birth=position.birth + 1))


def test_damage_after_the_moment_does_not_matter_and_generations_may_be_compressed(rotated):
    log = rotated / "job_queue.log"
    log.write_bytes(log.read_bytes().replace(b"103 0.0 MyType", b"junk").replace(b"105 \n", b"105 \njunk\n"))
    (rotated / "job_queue.log.3.gz").write_bytes(gzip.compress((rotated / "job_queue.log.3").read_bytes()))
    (rotated / "job_queue.log.3").unlink()
    assert comparable(cli.ads(rotated, "--at", BEFORE_ACCIDENT)) == BEFORE


def test_stamps_in_another_zone(rotated):
    for log in rotated.glob("job_queue.log*"):
        log.write_bytes(log.read_bytes().replace(b"# 2026-12-25T17:", b"# 2026-12-25T18:"))
    assert comparable(cli.ads(rotated, "--at", BEFORE_ACCIDENT, "--log-timezone", "Europe/Zurich")) == BEFORE
    assert "--log-timezone" in run("q", rotated, "--at", "2026-12-25T18:30:23Z").stderr


def test_the_hour_that_the_end_of_summer_time_repeats(clean):
    for step, stamp in enumerate(["02:10", "02:50", "02:20", "02:40"]):
        append(clean, transaction(f"103 1.0 Step {step}", stamp=f"2026-10-25T{stamp}:00.000000"))
    at = ["--at", "2026-10-25T01:30:00Z", "--log-timezone", "Europe/Zurich"]
    assert cli.ads(clean, *at)["1.0"]["Step"] == 2


def test_diff(rotated):
    found = document("diff", rotated, "--from", BEFORE_ACCIDENT, code=1)
    assert (found["added"], found["gone"]) == (["7.0", "7.1", "8.0"], [*(f"3.{proc}" for proc in range(6)), "4.1"])
    run("diff", ROTATED, rotated)
    run("diff", ROTATED, "--from", "3:23620", "--to", "4:0")
    run("edit", rotated, "4.0", "--set", "JobPrio=3")
    assert document("diff", ROTATED, rotated, code=1)["changed"] == {"4.0": {"JobPrio": {"old": 0, "new": 3}}}
    assert "JobPrio: 0 -> 3" in run("diff", ROTATED, rotated, code=1).stdout
