"""Two copies of a queue, one repository, and every order of commits, backups, kills, prunes and restores."""

import os
import random
import shutil
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

import jobqueue
import jobqueue_tools
from jobqueue import disk
from jobqueue.spool import fence
from jobqueue_replay.repository import storage
from jobqueue_replay.repository.repository import Repository
from jobqueue_tools.backups import consolidation, file_shipping, packing
from jobqueue_tools.backups.pruning import prune
from jobqueue_tools.backups.verify import verify
from jobqueue_tools.backups.watching.spans import spans_of
from tests.support.simulated_disk import Killed
from tests.support.spools import changing, sandbox, submit_spooled, tree, with_sandboxes

pytestmark = pytest.mark.slow
SEEDS = range(400 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 12)


def moment_of(spool):
    jobs = {str(job.id): job.get("Step") for job in jobqueue.read(spool).jobs()}
    return jobs, {name: content for name, content in tree(spool).items() if "subproc" in name or name == "history"}


def copy_without_a_fence(source, spool):
    """A repository must stay right even between two copies that nothing else keeps apart."""
    report = jobqueue_tools.restore(source, spool, retire_source=False)
    fence.lift(spool / "spool_version")
    return report


@dataclass
class World:
    root: object
    chance: random.Random
    patch: pytest.MonkeyPatch
    spools: list = field(default_factory=list)
    # What the spool held at each backup, by where that stands in the repository. A killed one has no timeline.
    moments: dict = field(default_factory=dict)
    latest: list = field(default_factory=list)
    checked: int = 0

    @property
    def repo(self):
        return str(self.root / "repo")

    def commit(self, spool):
        with changing(spool) as tx:
            jobs = [job.id for job in tx.jobs()]
            if (choice := self.chance.random()) < 0.3 or len(jobs) < 2:
                submit_spooled(tx, spool)
            elif choice < 0.5:
                tx.remove(gone := self.chance.choice(jobs))
                shutil.rmtree(sandbox(spool, gone.cluster))
            else:
                tx.set(self.chance.choice(jobs), "Step", self.chance.randrange(10**6))

    def compact(self, spool):
        with jobqueue.Store.open(spool, keep_generations=self.chance.choice([0, 2, 2])) as store:
            store.compact()

    def change_a_file(self, spool):
        file = self.chance.choice(sorted(spool.glob("*/0/*"))) / self.chance.choice("abc")
        content = self.chance.choice([b"same" * 30, self.chance.randbytes(self.chance.randrange(400))])
        if self.chance.random() < 0.2:
            file.unlink(missing_ok=True)
        else:
            with file.open(self.chance.choice(["wb", "ab"])) as opened:
                opened.write(content)

    def back_up(self, spool):
        position, moment = jobqueue.read(spool).position, moment_of(spool)
        try:
            timeline = jobqueue_tools.backup(spool, self.repo, supersede=self.chance.random() < 0.1).timeline
        except jobqueue.JobQueueError as error:
            assert error.code in ("superseded", "log-diverged")
        except Killed:
            self.moments.setdefault((None, position.generation, position.offset), []).append(moment)
            self.latest.append(moment)
            raise
        else:
            self.moments[timeline, position.generation, position.offset] = [moment]
            self.latest = [moment]

    def prune(self, spool):
        prune(self.repo, self.chance.choice([1, 1, 3]), None, accept_job_loss=True, dry_run=False)

    def kill(self, spool):
        """Nothing is written after it. In between, a prune may run."""
        work, steps = self.chance.choice([self.back_up, self.back_up, self.prune]), iter(range(10**6))
        last, pruned_at = self.chance.randrange(2, 14), self.chance.randrange(14) if work == self.back_up else -1

        def mortal(real):
            def write(*given):
                if (step := next(steps)) >= last:
                    raise Killed
                if step == pruned_at:
                    with suppress(jobqueue.InUseError):
                        self.prune(spool)
                return real(*given)

            return write

        with self.patch.context() as patched, suppress(Killed):
            for name in ("put", "put_new", "delete", "delete_folder"):
                patched.setattr(storage.Directory, name, mortal(getattr(storage.Directory, name)))
            work(spool)

    def restore(self, spool):
        shutil.rmtree(other := self.spools[self.spools[0] == spool])
        if self.chance.random() < 0.3 or copy_without_a_fence(self.repo, other).missing:
            shutil.rmtree(other, ignore_errors=True)
            copy_without_a_fence(spool, other)

    def restored(self, location, at=None):
        shutil.rmtree(back := self.root / "back", ignore_errors=True)
        assert not jobqueue_tools.restore(location, back, at=at, rerun_finished=True, retire_source=False).missing
        return moment_of(back)

    def check(self, spool=None):
        if not (report := verify(self.repo)).ok:
            # Nothing was harmed, so only a backup that was killed can be the reason.
            assert len(self.latest) > 1, report.faults
            assert not any("is missing" in fault or "altered" in fault for fault in report.faults), report.faults
            return
        assert self.restored(self.repo) in self.latest
        for span in spans_of(Repository.open(self.repo), None):
            for offset in span.points:
                places = [(timeline, span.generation, offset) for timeline in (span.timeline, None)]
                allowed = [moment for place in places for moment in self.moments.get(place, ())]
                assert self.restored(f"{self.repo}@{span.timeline}", f"{span.generation}:{offset}") in allowed
                self.checked += 1


@pytest.mark.parametrize("seed", SEEDS)
def test_whenever_verify_passes_each_point_gives_its_moment(seed, tmp_path, monkeypatch):
    for module in (file_shipping, packing):
        monkeypatch.setattr(module, "CHUNK_BYTES", 256)
    monkeypatch.setattr(consolidation, "_ENOUGH_TO_JOIN", 3)
    for name in ("sync", "sync_whole", "sync_directory"):
        monkeypatch.setattr(disk, name, lambda _: None)
    world = World(tmp_path, chance := random.Random(seed), monkeypatch)
    world.spools = [with_sandboxes(tmp_path / "a", 3), tmp_path / "b"]
    shutil.copytree(*world.spools) if seed % 2 else copy_without_a_fence(*world.spools)
    world.back_up(spool := world.spools[0])
    weights = {
        "commit": 8,
        "change_a_file": 8,
        "back_up": 8,
        "compact": 3,
        "kill": 4,
        "prune": 2,
        "restore": 1,
        "check": 2,
    }
    for action in chance.choices(list(weights), list(weights.values()), k=70):
        spool = chance.choice(world.spools) if chance.random() < 0.15 else spool
        getattr(world, action)(spool)
    world.latest = []
    while not world.latest:
        world.back_up(spool)
    world.check()
    assert world.checked
