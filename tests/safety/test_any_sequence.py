"""No job can start from two copies, none runs again, and none is lost without a word. ``world`` has the model."""

import os
from types import SimpleNamespace

import pytest

from jobqueue import disk
from jobqueue_replay.repository.repository import Repository
from jobqueue_tools.protection import fencing
from jobqueue_tools.repairing import repair
from jobqueue_tools.safety import outcomes, ownership
from jobqueue_tools.transfer import succession
from jobqueue_tools.transfer.ends import moved_spool
from tests.safety.world import World
from tests.support.simulated_disk import SYNCS

pytestmark = pytest.mark.slow
SEEDS = range(2000 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 60)
STEPS = 30


@pytest.fixture(autouse=True)
def without_waits(monkeypatch):
    monkeypatch.setattr(ownership, "SILENCE_SECONDS", 0)
    monkeypatch.setattr(ownership, "FIRST_BACKUP_SECONDS", 0)
    for name in SYNCS:
        monkeypatch.setattr(disk, name, lambda _: None)


def play(root, seed):
    root.mkdir()
    with pytest.MonkeyPatch.context() as monkeypatch:
        world = World(root, seed, monkeypatch)
        for _ in range(STEPS):
            world.step()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_sequence(tmp_path, seed):
    play(tmp_path / "world", seed)


def nothing(*_, **__):
    return None


# What is taken out of the product, and what stands in its place.
MUTILATIONS = {
    "a retired source is not fenced": (moved_spool.MovedSpool, "retire", nothing),
    "a copy of a living queue is not fenced": (ownership, "lives_elsewhere", nothing),
    "a merge takes a living queue": (ownership._BY_THE_OTHER_COPIES, ownership.Use.MERGE_FROM, nothing),
    "the repository is not told of a takeover": (succession.Succession, "_start_timeline", nothing),
    "the jobs that left are not recorded": (succession.Succession, "_read_records", lambda *_: []),
    "a mended copy is not fenced": (repair, "fence", SimpleNamespace(put_up=nothing)),
    "unverified jobs start": (outcomes, "_unverified", lambda *_: set()),
    "a start leaves the clean stop on record": (Repository, "clear_clean_stop", nothing),
    "an unfenced spool takes no notice": (fencing, "has_lost_its_queue", nothing),
}


@pytest.mark.parametrize("name", MUTILATIONS)
def test_it_finds_the_fault_when_a_fix_is_taken_out(tmp_path, monkeypatch, name):
    place, part, stand_in = MUTILATIONS[name]
    (monkeypatch.setitem if isinstance(place, dict) else monkeypatch.setattr)(place, part, stand_in)
    with pytest.raises(AssertionError, match=r"two copies|run again|were not named"):
        for seed in range(500):
            play(tmp_path / str(seed), seed)
