"""Work to cut off at every step, and what must hold wherever it is cut.

`run` tells `promise` each time that something is acknowledged. `holds` gets the tree and the last promise. It
shows a broken promise by a failed assertion; any other exception is a fault in the test or in the product.
"""

import contextlib
import getpass
import os
import shutil

import pytest

import jobqueue
import jobqueue_replay
from jobqueue import Store
from jobqueue.spool import fence
from jobqueue.spool.layout import Spool
from jobqueue.store import store as store_module
from jobqueue_replay.archive.files import origin_of
from jobqueue_replay.repository.repository import Repository
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_tools import (
    Relocation,
    backup,
    check,
    migrate,
    promote,
    repair,
    restore,
    review,
    snapshot,
    split,
    standby,
    undelete,
    unfence,
)
from jobqueue_tools.backups.lineage import timeline_for
from jobqueue_tools.backups.pruning import prune
from jobqueue_tools.backups.verify import verify
from jobqueue_tools.transfer import migrate as migrating
from jobqueue_tools.transfer.merging import event_logs, fitting
from jobqueue_tools.transfer.merging import source as merge_source
from tests.support.access_point import event
from tests.support.simulated_disk import Killed
from tests.support.spools import CLEAN, JOB, ROOT, ROTATED, append, case_log, spool_with, transaction

SANDBOX = "1/0/cluster1.proc0.subproc0"


def sandboxed(directory):
    spool = spool_with(directory, CLEAN + b'103 1.0 Iwd "/old/%s"\n' % SANDBOX.encode())
    (spool / SANDBOX).mkdir(parents=True)
    (spool / SANDBOX / "input").write_bytes(b"data")
    return spool


def jobs_in(spool):
    return len(jobqueue.read(spool).jobs()) if (spool / "job_queue.log").exists() else 0


def content(path):
    return path.read_bytes() if path.exists() else b""


def is_whole(spool):
    return jobs_in(spool) == 6 and content(spool / SANDBOX / "input") == b"data" and (spool / "spool_version").exists()


def back_up(root):
    if warnings := backup(root / "spool", root / "repo").warnings:
        raise jobqueue.WriteError(warnings[0])


def is_fenced(spool):
    return b"version 999" in content(spool / "spool_version")


class Commits:
    """Create, commit, compact, remove a job, and go on after a kill that fell between a rename and its sync."""

    def prepare(self, root):
        pass

    def run(self, root, promise, disk):
        def step(store, number):
            with store.transaction() as tx:
                ids = tx.submit(JOB, 3) if number == 1 else [job.id for job in tx.jobs()]
                if number == 4:
                    tx.remove(ids.pop())
                for job in ids:
                    tx.set(job, "Step", number)
            promise(number)

        with Store.open(root / "spool", create=True, keep_generations=1) as store:
            for number in range(1, 6):
                step(store, number)
                if number in (2, 4):
                    store.compact()
            log, old = root / "spool/job_queue.log", (root / "spool/job_queue.log").stat()
            disk.kill_when = lambda name: name == "sync_directory" and not os.path.samestat(log.stat(), old)
            with contextlib.suppress(Killed):
                store.compact()
        with Store.open(root / "spool") as store:
            step(store, 6)

    def holds(self, root, promised):
        spool = root / "spool"
        if not promised and not (spool / "job_queue.log").exists():
            return
        assert (spool / "spool_version").exists()
        with Store.open(spool) as store:
            steps = [job["Step"] for job in store.jobs()]
            reached = steps[0] if steps else 0
            assert reached in (promised, promised + 1)
            assert steps == [reached] * (0 if not reached else 3 if reached < 4 else 2)
            assert reached < 4 or b"ProcId = 2 " in content(spool / "history")
            with store.transaction() as tx:
                tx.submit(JOB)
        assert not check(spool).has("error")


class Claims:
    """Three jobs with keys are claimed and completed, by two writers in turn."""

    shared = True

    def prepare(self, root):
        pass

    def run(self, root, promise, disk):
        with contextlib.ExitStack() as opened, pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(store_module, "_SWEEP_SECONDS", 3600)
            stores = [opened.enter_context(self.open(root)) for _ in range(1 + self.shared)]
            with stores[0].transaction() as tx:
                for key in "abc":
                    tx.submit(JOB, key=key)
            promise(1)
            for number in range(3):
                if number == len(stores):  # no sooner, since opening syncs the directory
                    stores[0] = opened.enter_context(self.open(root))
                claim = (store := stores[number % len(stores)]).claim("w", lease=3600)
                promise(2 * number + 2)
                if number:
                    claim.complete(result=number)
                else:  # it is killed as it makes the history file, and the next writer finds that there
                    disk.kill_when = lambda name: name == "sync_directory" and not disk.failed
                    with contextlib.suppress(Killed):
                        claim.complete(result=number)
                        promise(3)
                        store.compact()
                    store.close()
                promise(2 * number + 3)

    def open(self, root):
        return Store.open(root / "spool", create=True, shared=self.shared)

    def holds(self, root, promised):
        if not promised:
            return
        with self.open(root) as store:
            assert [store.submitted(key) for key in "abc"] == [[(cluster, 0)] for cluster in (1, 2, 3)]
            claims = {claim.job.id.cluster: claim for claim in store.claims()}
            for number in range(3):
                done = store.finished(job := f"{number + 1}.0")
                assert done or promised < 2 * number + 3
                assert done or number + 1 in claims or promised < 2 * number + 2
                assert done or job not in [str(one.id) for one in self.recorded(root)]
                if not done:
                    (claims.get(number + 1) or store.claim("w")).complete(result=number)
            assert store.claim("w") is None
        assert sorted((job.id.cluster, job.result) for job in self.recorded(root)) == [(1, 0), (2, 1), (3, 2)]
        assert jobs_in(root / "spool") == 0

    def recorded(self, root):
        has_any = content(root / "spool/history")
        return list(jobqueue_replay.history(root / "spool", warn=lambda _: None)) if has_any else []


class ClaimsOfOneWriter(Claims):
    shared = False


class RotatingClaims(Claims):
    """Each record gets a history file of its own."""

    def open(self, root):
        return Store.open(jobqueue.Configured(root / "spool", {"MAX_HISTORY_LOG": "1"}), create=True, shared=True)

    def recorded(self, root):
        has_any = any(map(content, root.glob("spool/history*")))
        return list(jobqueue_replay.history(root / "spool", warn=lambda _: None)) if has_any else []


class Recovery:
    TAIL = b"105 \n" + b"103 1.0 Uncommitted 1\n" * 9

    def prepare(self, root):
        spool_with(root / "spool", CLEAN + self.TAIL)

    def run(self, root, promise, disk):
        with Store.open(root / "spool") as store, store.transaction() as tx:
            tx.set("1.0", "Step", 1)
        promise(1)

    def holds(self, root, promised):
        assert not check(root / "spool").has("error")
        Store.open(root / "spool").close()
        job = jobqueue.read(root / "spool").job("1.0")
        assert "Uncommitted" not in job
        assert job.get("Step", 0) >= promised
        assert self.TAIL in [path.read_bytes() for path in root.glob("spool/job_queue.log.tail-*")]


class Repair:
    def prepare(self, root):
        spool_with(root / "spool", case_log("bad-opcode"))

    def run(self, root, promise, disk):
        repair(root / "spool")
        promise(1)

    def holds(self, root, promised):
        logs = {path.name: path.read_bytes() for path in root.glob("spool/job_queue.log*")}
        assert case_log("bad-opcode") in logs.values()
        if promised or logs["job_queue.log"] != case_log("bad-opcode"):
            assert jobs_in(root / "spool") == 6


class Snapshot:
    def prepare(self, root):
        sandboxed(root / "spool")

    def run(self, root, promise, disk):
        snapshot(root / "spool", root / "copy.tar.zst")
        promise(1)

    def holds(self, root, promised):
        if promised or (root / "copy.tar.zst").exists():
            restore(root / "copy.tar.zst", root / "back", retire_source=False)
            assert is_whole(root / "back")


class Backup:
    STEPS = (1, 2)

    def prepare(self, root):
        sandboxed(root / "spool")

    def run(self, root, promise, disk):
        for number in self.STEPS:
            append(root / "spool", transaction(f"103 1.0 Step {number}"))
            back_up(root)
            promise(number)

    def holds(self, root, promised):
        if promised:
            restore(root / "repo", root / "back", retire_source=False)
            assert is_whole(root / "back")
            assert jobqueue.read(root / "back").job("1.0")["Step"] >= promised
        # The schedd's own writes were durable.
        shutil.rmtree(root / "spool")
        append(sandboxed(root / "spool"), b"".join(transaction(f"103 1.0 Step {number}") for number in range(1, 6)))
        backup(root / "spool", root / "repo")
        assert jobqueue_replay.read(root / "repo").job("1.0")["Step"] == 5
        assert verify(str(root / "repo")).faults == []


class Merge(Backup):
    STEPS = (4,)

    def prepare(self, root):
        super().prepare(root)
        for number in (1, 2, 3):
            append(root / "spool", transaction(f"103 1.0 Step {number}"))
            backup(root / "spool", root / "repo")

    def run(self, root, promise, disk):
        promise(3)
        super().run(root, promise, disk)
        assert disk.failed or len(list(root.glob("repo/timelines/*/*/log-*"))) == 3


class Prune(Backup):
    def prepare(self, root):
        spool = sandboxed(root / "spool")
        for content in (b"old" * 99, b"data"):
            (spool / SANDBOX / "input").write_bytes(content)
            for _ in range(2):
                with Store.open(spool) as store:
                    store.compact()
                backup(spool, root / "repo")

    def run(self, root, promise, disk):
        self.prune(root)
        assert len(list(root.glob("repo/timelines/*/packs/*"))) == 2
        promise(1)

    def prune(self, root):
        prune(str(root / "repo"), 1, None, accept_job_loss=False, dry_run=False)

    def holds(self, root, promised):
        assert verify(str(root / "repo")).faults == []
        self.prune(root)
        restore(root / "repo", root / "back", retire_source=False)
        assert is_whole(root / "back")
        assert len(list(root.glob("repo/timelines/000001/0*"))) == 2


class NextTimeline(Backup):
    """Once a copy is told that it has the repository, the other is shut out."""

    def prepare(self, root):
        backup(sandboxed(root / "spool"), root / "repo")
        restore(root / "repo", root / "new", retire_source=False)
        fence.lift(root / "new/spool_version")

    def run(self, root, promise, disk):
        repository, copy = Repository.open(str(root / "repo")), Spool.at(root / "new")
        with SpoolSource(copy) as source:
            origin = origin_of(copy, source.current.status)
            timeline_for(repository, source, copy, origin, supersede=False)
        promise(1)

    def holds(self, root, promised):
        assert not promised or len(Repository.open(str(root / "repo")).timelines) == 2
        assert len(jobqueue_replay.read(root / "repo").jobs()) == 6
        assert backup(root / "new", root / "repo").timeline == 2
        assert verify(str(root / "repo")).faults == []


class Upgrade(Backup):
    def prepare(self, root):
        shutil.copytree(ROOT / "tests/formats/1/repository", root / "repo")
        for generation in (1, 2, 3):
            shutil.rmtree(root / f"repo/chains/{generation:010}")
        spool_with(root / "spool", (ROTATED / "job_queue.log").read_bytes() + transaction("103 7.0 Step 1"))

    def run(self, root, promise, disk):
        back_up(root)
        promise(1)

    def holds(self, root, promised):
        assert jobqueue_replay.read(root / "repo").job("7.0").get("Step", 0) >= promised
        backup(root / "spool", root / "repo")
        report = verify(str(root / "repo"))
        assert (report.faults, report.chains, report.jobs) == ([], 2, 10)


class RestoreToNew:
    def prepare(self, root):
        snapshot(sandboxed(root / "spool"), root / "copy.tar.zst")

    def run(self, root, promise, disk):
        restore(root / "copy.tar.zst", root / "new/spool")
        promise(1)

    def holds(self, root, promised):
        if not promised and not jobs_in(root / "new/spool"):
            restore(root / "copy.tar.zst", root / "new/spool")
        assert is_whole(root / "new/spool")


class RestoreToFreshInstall(RestoreToNew):
    FRESH = b"107 1 CreationTimestamp 5\n101 0.0 Job Machine\n"

    def prepare(self, root):
        super().prepare(root)
        (spool_with(root / "new/spool", self.FRESH) / "history").write_bytes(b"theirs")

    def holds(self, root, promised):
        super().holds(root, promised)
        kept = [path.read_bytes() for path in root.glob("new/**/*") if path.is_file()]
        assert self.FRESH in kept
        assert b"theirs" in kept


class RestoreWithHistoryElsewhere(RestoreToNew):
    def prepare(self, root):
        (sandboxed(root / "spool") / "history").write_bytes(b"done")
        snapshot(root / "spool", root / "copy.tar.zst")

    def run(self, root, promise, disk):
        restore(root / "copy.tar.zst", jobqueue.Configured(root / "new/spool", {"HISTORY": f"{root}/log/history"}))
        promise(1)

    def holds(self, root, promised):
        if not promised and not jobs_in(root / "new/spool"):
            self.run(root, lambda _: None, None)
        assert is_whole(root / "new/spool")
        assert content(root / "log/history") == b"done"


class Migrate:
    RELOCATION = Relocation(new_spool="/new")  # each image lies in another place

    def prepare(self, root):
        sandboxed(root / "spool")
        (root / "new").mkdir()

    def run(self, root, promise, disk):
        if failure := self.move(root).not_retired:
            raise jobqueue.WriteError(failure)
        promise(1)

    def move(self, root):
        options = {"relocation": self.RELOCATION, "allow_missing_accounts": True, "retire_source": True}
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(migrating, "name_of", lambda _: "new")
            return migrate(root / "spool", root / "new/spool", **options)

    def holds(self, root, promised):
        assert is_fenced(root / "spool") or not jobs_in(root / "new/spool")
        if (root / "spool/job_queue.log").exists():
            assert not promised
            assert is_whole(root / "spool")
            assert not (root / "new/spool").exists() or is_whole(root / "new/spool")
            self.move(root)
        assert is_whole(root / "new/spool")


class Undelete:
    def prepare(self, root):
        snapshot(spool := sandboxed(root / "spool"), root / "copy.tar.zst")
        append(spool, transaction("103 1.0 JobStatus 3", "102 1.0"))
        shutil.rmtree(spool / "1/0")

    def run(self, root, promise, disk):
        undelete(root / "spool", ["1.0"], backup=root / "copy.tar.zst")
        promise(1)

    def holds(self, root, promised):
        if not promised and jobs_in(root / "spool") == 5:
            undelete(root / "spool", ["1.0"], backup=root / "copy.tar.zst")
        assert is_whole(root / "spool")


class Unfence:
    def prepare(self, root):
        (sandboxed(root / "spool") / "spool_version").unlink()
        migrate(root / "spool", root / "new", retire_source=True, allow_missing_accounts=True)

    def run(self, root, promise, disk):
        unfence(root / "spool", assume_source_down=True)
        promise(1)

    def holds(self, root, promised):
        assert not (promised and is_fenced(root / "spool"))
        assert is_fenced(root / "spool") or jobs_in(root / "spool") == 6


class Failover:
    """A standby takes in a commit and a file, and is promoted."""

    def prepare(self, root):
        backup(spool := sandboxed(root / "spool"), root / "repo")
        self.catch_up(root)
        append(spool, transaction("103 1.0 Step 1"))
        (spool / SANDBOX / "input").write_bytes(b"newer")
        backup(spool, root / "repo")

    def catch_up(self, root):
        standby(root / "repo", root / "standby", relocation=Migrate.RELOCATION, once=True)

    def run(self, root, promise, disk):
        if failure := promote(root / "standby", assume_source_down=True, id_gap=500).unfinished:
            raise jobqueue.WriteError(failure)
        promise(1)

    def holds(self, root, promised):
        if is_fenced(spool := root / "standby"):
            assert not promised
            self.catch_up(root)
            promote(spool, assume_source_down=True, id_gap=500)
        assert len(Repository.open(str(root / "repo")).timelines) == 2
        job = jobqueue.read(spool).job("1.0")
        assert (job.get("Step"), job["Iwd"], content(spool / SANDBOX / "input")) == (1, f"/new/{SANDBOX}", b"newer")
        assert b"NextClusterNum 504" in content(spool / "job_queue.log")


class FailBack(Failover):
    """A former primary loses nothing, and no schedd starts on it once anything has changed."""

    def prepare(self, root):
        backup(spool := sandboxed(root / "standby"), root / "repo")
        restore(root / "repo", root / "new")
        backup(root / "new", root / "repo")
        append(spool, transaction("103 1.0 Diverged true"))
        (spool / SANDBOX / "input").write_bytes(b"diverged")

    def run(self, root, promise, disk):
        self.catch_up(root)

    def holds(self, root, promised):
        spool = root / "standby"
        assert is_fenced(spool) or b"Diverged" in content(spool / "job_queue.log")
        self.catch_up(root)
        assert is_whole(spool)
        kept = b" ".join(path.read_bytes() for path in spool.glob("job_queue.log.*/**/*") if path.is_file())
        assert b"Diverged" in kept
        assert b"diverged" in kept


class Split:
    """A cluster with a sandbox and a DAG's log goes to a spool that has given its number out."""

    EVENT = b"000 (%03d.000.000) 2026-12-25 17:30:00 Job submitted\n...\n"

    def prepare(self, root):
        spool = sandboxed(root / "spool")
        append(
            spool, b'103 01.-1 DAGManNodesLog "/users/nodes.log"\n103 01.-1 Owner "%s"\n' % getpass.getuser().encode()
        )
        spool_with(root / "other", b"107 1 CreationTimestamp 5\n101 0.0 Job Machine\n103 0.0 NextClusterNum 9\n")
        (root / "users").mkdir()
        (root / "users/nodes.log").write_bytes(self.EVENT % 1)

    def run(self, root, promise, disk):
        real = event_logs.rewrite

        def rewrite(log, *rest):  # each image lies in another place
            real(log.model_copy(update={"path": str(root / "users/nodes.log")}), *rest)

        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(merge_source, "name_of", lambda _: "other")
            monkeypatch.setattr(event_logs, "rewrite", rewrite)
            monkeypatch.setattr(fitting, "why_not_rewritable", lambda _: None)
            report = split(
                root / "spool", root / "other", ["1"], relocation=Migrate.RELOCATION, rewrite_event_logs=True
            )
        if report.not_retired:
            raise jobqueue.WriteError(report.not_retired)
        promise(1)

    def holds(self, root, promised):
        source, other = root / "spool", root / "other"
        has = {source: jobs_in(source) == 6, other: jobs_in(other) == 2}
        assert any(has.values())
        assert sum(has[spool] and not is_fenced(spool) for spool in has) <= 1
        assert is_fenced(source) or not has[source] or is_whole(source)
        if has[source] or is_fenced(source):
            assert not promised
            self.run(root, lambda _: None, None)
        assert (jobs_in(source), jobs_in(other), is_fenced(source), is_fenced(other)) == (4, 2, False, False)
        assert content(other / "9/0/cluster9.proc0.subproc0/input") == b"data"
        assert [content(path) for path in sorted(root.glob("users/*")) if path.suffix != ".tmp"] == [
            self.EVENT % 9,
            self.EVENT % 1,
        ]


class Review:
    """No DAG is left waiting for a node that has been taken out of the queue."""

    def prepare(self, root):
        node = f'103 1.0 Owner "{getpass.getuser()}"', '103 1.0 DAGManNodesLog "nodes.log"', f'103 1.0 Iwd "{root}"'
        spool_with(root / "spool", CLEAN + transaction(*node, "103 1.0 JobQueueWaitsForReview true"))
        (root / "nodes.log").write_text(event("submit", 1))

    def run(self, root, promise, disk):
        if (report := review(root / "spool", ["1.0"], finished=True)).not_settled:
            raise jobqueue.WriteError(report.not_settled[0].reason)
        promise(1)

    def holds(self, root, promised):
        assert jobs_in(root / "spool") == 5 or not promised
        assert jobs_in(root / "spool") == 6 or content(root / "nodes.log").endswith(b"Usage\n...\n")


SCENARIOS = [
    Commits,
    Claims,
    ClaimsOfOneWriter,
    RotatingClaims,
    Recovery,
    Repair,
    Snapshot,
    Backup,
    Merge,
    Prune,
    NextTimeline,
    Upgrade,
]
SCENARIOS += [RestoreToNew, RestoreToFreshInstall, RestoreWithHistoryElsewhere, Migrate, Undelete]
SCENARIOS += [Unfence, Failover, FailBack, Split, Review]
