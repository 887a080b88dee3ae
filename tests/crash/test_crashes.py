import re
import tempfile
from pathlib import Path

import pytest

import jobqueue
from jobqueue import disk as real_disk
from jobqueue_replay.repository import lock
from jobqueue_replay.repository.timeline import Copy
from jobqueue_tools.backups import consolidation
from jobqueue_tools.safety import other_copies
from tests.crash.scenarios import SCENARIOS
from tests.support.simulated_disk import SYNCS, SimulatedDisk, laid_out
from tests.support.spools import JOB, ROOT

pytestmark = pytest.mark.slow
SEEDS = range(12)


@pytest.fixture(autouse=True, scope="module")
def small_and_slow():
    """Each image lies in another folder, and is still the same copy of the queue. No thread writes meanwhile."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Copy, "of", lambda _, log: Copy(mark=log.identity.copy, host="ap", path="/spool", inode=1))
        monkeypatch.setattr(other_copies, "path_here", lambda _: None)
        monkeypatch.setattr(lock, "RENEW_SECONDS", 3600)
        monkeypatch.setattr(consolidation, "_ENOUGH_TO_JOIN", 3)
        yield


def prepared(scenario, tmp_path):
    scenario.prepare(root := Path(tempfile.mkdtemp(dir=tmp_path)))
    return root


def power_cuts(scenario, tmp_path, skipped_sync=None):
    """Each distinct tree that a power cut before any step, or after the last, can leave; and the syncs that ran."""
    root, promises, images = prepared(scenario, tmp_path), [0], {}

    def cut():
        for seed in SEEDS:
            image = disk.after_power_cut(seed + (seed > 2) * 100 * disk.steps)
            images[repr(image), promises[-1]] = (image, promises[-1])

    with pytest.MonkeyPatch.context() as monkeypatch:
        disk = SimulatedDisk(root, monkeypatch, before_step=cut, skipped_sync=skipped_sync)
        scenario.run(root, promises.append, disk)
        cut()
    return list(images.values()), disk


def require_all_hold(scenario, images, tmp_path):
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in SYNCS:  # they only slow the checks down
            monkeypatch.setattr(real_disk, name, lambda _: None)
        for image, promised in reversed(images):
            scenario.holds(laid_out(image, tmp_path), promised)


@pytest.mark.parametrize("kind", SCENARIOS)
def test_a_power_cut_at_any_step(kind, tmp_path):
    require_all_hold(kind(), power_cuts(kind(), tmp_path)[0], tmp_path)


@pytest.mark.parametrize("kind", SCENARIOS)
def test_an_error_at_any_step(kind, tmp_path):
    scenario = kind()
    for step in range(1, power_cuts(scenario, tmp_path)[1].steps + 1):
        root, promises = prepared(scenario, tmp_path), [0]
        with pytest.MonkeyPatch.context() as monkeypatch:
            disk = SimulatedDisk(root, monkeypatch)
            disk.fail_at = step
            try:
                scenario.run(root, promises.append, disk)
            except jobqueue.JobQueueError:
                assert not disk.retried_sync
            else:
                assert not disk.failed or disk.failed[0].startswith("remove")  # only tidying up may fail in silence
            image = disk.after_power_cut(0)
        require_all_hold(scenario, [(image, promises[-1])], tmp_path)
        scenario.holds(root, promises[-1])


def sync_sites():
    """Every line of the source that syncs."""
    for folder in ("jobqueue", "replay", "tools"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            for number, line in enumerate(path.read_text().splitlines(), 1):
                if re.match(r"\s+(disk\.)?(sync(_whole|_directory)?|write_synced)\(", line):
                    yield f"{path.name}:{number}"


@pytest.fixture(scope="module")
def syncs_by_scenario(tmp_path_factory):
    return {kind: power_cuts(kind(), tmp_path_factory.mktemp("sites"))[1].sync_sites for kind in SCENARIOS}


@pytest.mark.parametrize("site", list(sync_sites()))
def test_taking_out_any_one_sync_is_noticed(site, syncs_by_scenario, tmp_path):
    cuts = {kind: power_cuts(kind(), tmp_path, site)[0] for kind, sites in syncs_by_scenario.items() if site in sites}
    assert cuts, "no scenario reaches this sync"
    with pytest.raises((AssertionError, jobqueue.JobQueueError)):  # what was promised is wrong, or is damaged
        for kind, images in sorted(cuts.items(), key=lambda cut: len(cut[1])):
            require_all_hold(kind(), images, tmp_path)


@pytest.mark.parametrize("failing_step", [1, 2], ids=["write", "fsync"])
def test_after_a_failure_the_store_stops_and_a_new_one_builds_only_on_what_the_disk_has(tmp_path, failing_step):
    def submit(store):
        with store.transaction() as tx:
            return tx.submit(JOB)[0]

    (root := tmp_path / "root").mkdir()
    with pytest.MonkeyPatch.context() as monkeypatch:
        disk = SimulatedDisk(root, monkeypatch)
        with jobqueue.Store.open(root, create=True) as store:
            first = submit(store)
            disk.fail_at = disk.steps + failing_step
            for attempt in (submit, submit, jobqueue.Store.compact, jobqueue.Store.jobs):
                with pytest.raises(jobqueue.WriteError):
                    attempt(store)
        assert not disk.retried_sync
        with jobqueue.Store.open(root) as store:
            second = submit(store)
    assert [job.id for job in jobqueue.read(laid_out(disk.after_power_cut(0), tmp_path)).jobs()] == [first, second]
