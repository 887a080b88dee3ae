"""Claims, keys and parents against a plain model, with two writers of a shared spool, and each index against a scan."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import jobqueue
import jobqueue_replay
from jobqueue import LeaseLostError, Queue, Status, Store
from tests.support.clock import Clock
from tests.support.spools import JOB

MAX_RETRIES, KEEP_KEYS = 1, 20
WRITER, PICK = st.integers(0, 1), st.integers(0, 20)
QUEUES, PRIORITIES = st.sampled_from(["a", "A", "b"]), st.integers(0, 2)
QUERIES = [
    *({"constraint": f"JobStatus == {status}"} for status in (1, 2, 5)),
    {"constraint": 'Queue == "a"'},
    {"constraint": 'Queue =?= "A" && JobStatus == 1', "limit": 1},
    {"constraint": "JobStatus == 1", "order_by": "-JobPrio", "limit": 2},
    {"constraint": 'Queue != "a"', "order_by": "-JobPrio", "limit": 1},
    {"limit": 2},
]


@dataclass
class Modelled:
    queue: str
    priority: int
    submitted: int
    key: str | None
    status: int = Status.IDLE
    tries: int = 0
    not_before: float = 0
    lease_end: float = 0
    left: int | None = None
    runs: int = 0
    has_succeeded: bool = False
    awaits: frozenset = frozenset()
    has_failed_parent: bool = False


class ClaimsMachine(RuleBasedStateMachine):
    shared = True

    def __init__(self):
        super().__init__()
        self.patches, self.spool = pytest.MonkeyPatch(), Path(tempfile.mkdtemp())
        self.clock, self.jobs, self.claims = Clock(self.patches), {}, []
        self.stores = [self.open() for _ in range(1 + self.shared)]

    def open(self):
        options = {"max_retries": MAX_RETRIES, "keep_keys": KEEP_KEYS, "compact_above": 8000}
        spool = jobqueue.Configured(self.spool, {"MAX_HISTORY_LOG": "4000"})
        return Store.open(spool, create=True, shared=self.shared, indexed=["Queue"], **options)

    def store(self, writer):
        return self.stores[writer % len(self.stores)]

    def present(self):
        return {job: one for job, one in self.jobs.items() if one.left is None}

    def remembered(self, key):
        jobs = [job for job, one in self.jobs.items() if key and one.key == key]
        jobs = [job for job in jobs if job.cluster == jobs[-1].cluster]
        lefts = [self.jobs[job].left for job in jobs]
        return jobs if any(left is None or left + 1 + KEEP_KEYS > self.clock.now for left in lefts) else None

    def put_back(self, one, after=0):
        one.status = Status.HELD if one.tries > MAX_RETRIES else Status.IDLE
        one.not_before = self.clock.now + after if one.status == Status.IDLE else 0

    def end(self, job, status, *, has_succeeded=False):
        one = self.jobs[job]
        one.status, one.left, one.has_succeeded = status, int(self.clock.now), has_succeeded
        for child in (child for child in self.present().values() if job in child.awaits):
            child.awaits, child.has_failed_parent = child.awaits - {job}, child.has_failed_parent or not has_succeeded
            child.status = Status.HELD if child.awaits or child.has_failed_parent else Status.IDLE

    @rule(
        writer=WRITER,
        queue=QUEUES,
        priority=PRIORITIES,
        key=st.sampled_from([None, "k", "K"]),
        count=PRIORITIES,
        picks=st.just([]) | st.lists(PICK, max_size=3),
    )
    def submit(self, writer, queue, priority, key, count, picks):
        parents = [list(self.jobs)[-1 - pick % min(len(self.jobs), 6)] for pick in picks if self.jobs]
        with self.store(writer).transaction() as tx:
            ids = tx.submit(JOB | {"Queue": queue, "JobPrio": priority}, count + 1, key=key, after=parents)
        if earlier := self.remembered(key):
            assert ids == earlier
            return
        assert not self.jobs.keys() & ids
        awaits = frozenset(parents) & self.present().keys()
        has_failed = not all(self.jobs[job].has_succeeded for job in set(parents) - awaits)
        status, now = Status.HELD if awaits or has_failed else Status.IDLE, int(self.clock.now)
        for job in ids:
            self.jobs[job] = Modelled(queue, priority, now, key, status, awaits=awaits, has_failed_parent=has_failed)

    @rule(writer=WRITER, queue=st.none() | QUEUES, lease=st.sampled_from([2.5, 10]), count=st.sampled_from([1, 1, 3]))
    def claim(self, writer, queue, lease, count=1):
        for one in self.present().values():
            if one.status == Status.RUNNING and one.lease_end <= self.clock.now:
                self.put_back(one)
        ready = [
            (-one.priority, one.submitted, job)
            for job, one in self.present().items()
            if one.status == Status.IDLE and one.not_before <= self.clock.now and queue in (None, one.queue)
        ]
        store = self.store(writer)
        options = {"lease": lease} | ({"constraint": "Queue =?= name", "params": {"name": queue}} if queue else {})
        claims = (
            store.claim_many("w", count, **options) if count > 1 else [*filter(None, [store.claim("w", **options)])]
        )
        assert [claim.job.id for claim in claims] == [rank[-1] for rank in sorted(ready)[:count]]
        for claim in claims:
            one = self.jobs[claim.job.id]
            one.status, one.lease_end = Status.RUNNING, self.clock.now + lease
            one.tries, one.runs = one.tries + 1, one.runs + 1
            self.claims.append((claim, one.runs, lease))

    def holds(self, claim, of_run):
        one = self.jobs[claim.job.id]
        return (one.status, one.runs) == (Status.RUNNING, of_run) and one.lease_end > self.clock.now

    @precondition(lambda self: self.claims)
    @rule(pick=PICK, verb=st.sampled_from(["renew", "complete", "complete", "retry", "hold", "release"]))
    def use_a_claim(self, pick, verb):
        claim, of_run, lease = self.claims[-1 - pick % min(len(self.claims), 3)]
        one, arguments = self.jobs[claim.job.id], [4] if verb == "retry" else []
        if not self.holds(claim, of_run):
            with pytest.raises(LeaseLostError):
                getattr(claim, verb)(*arguments)
            return
        getattr(claim, verb)(*arguments)
        if verb == "renew":
            one.lease_end = self.clock.now + lease
        elif verb == "retry":
            self.put_back(one, 4)
        elif verb == "hold":
            one.status = Status.HELD
        elif verb == "release":
            one.status, one.tries = Status.IDLE, one.tries - 1
        else:
            self.end(claim.job.id, Status.COMPLETED, has_succeeded=True)

    @rule(writer=WRITER, count=st.integers(1, 3), exit_code=st.sampled_from([0, 0, 1]))
    def complete_many(self, writer, count, exit_code):
        store = self.store(writer)
        batch = {claim: of_run for claim, of_run, _ in self.claims[-count:] if claim._store is store}
        if not all(map(self.holds, batch, batch.values())):
            with pytest.raises(LeaseLostError):
                store.complete_many(batch, exit_code)
            return
        store.complete_many(batch, exit_code)
        for claim in batch:
            self.end(claim.job.id, Status.COMPLETED, has_succeeded=not exit_code)

    @rule(
        writer=WRITER, seconds=st.sampled_from([0, 4]), pick=PICK, verb=st.sampled_from(["renew", "complete", "hold"])
    )
    def go_on_without_a_query(self, writer, seconds, pick, verb):
        """A query puts the jobs that were just claimed into the indexes, and the invariant asks some."""
        for lease in (2.5, 10):
            self.claim(writer, None, lease)
        self.wait(seconds)
        if self.claims:
            self.use_a_claim(pick, verb)
        self.claim(writer, None, 10)

    @precondition(lambda self: self.present())
    @rule(writer=WRITER, pick=PICK, queue=QUEUES, priority=PRIORITIES, removes=st.booleans())
    def edit(self, writer, pick, queue, priority, removes):
        job, one = list(self.present().items())[pick % len(self.present())]
        with self.store(writer).transaction() as tx:
            if removes:
                tx.remove(job)
                self.end(job, Status.REMOVED)
            else:
                tx.set(job, "Queue", queue)
                tx.set(job, "JobPrio", priority)
                one.queue, one.priority = queue, priority
                if one.status == Status.HELD and (one.has_failed_parent or not one.awaits):
                    tx.release(job)
                    one.status, one.has_failed_parent = Status.HELD if one.awaits else Status.IDLE, False
            self.answers_as_a_scan(tx)

    @rule(seconds=st.sampled_from([0.5, 2.5, 4, 21]))
    def wait(self, seconds):
        self.clock.advance(seconds)

    @rule(writer=WRITER, reopens=st.booleans())
    def compact_or_reopen(self, writer, reopens):
        if not reopens:
            return self.store(writer).compact()
        (old := self.store(writer)).close()
        self.stores[self.stores.index(old)] = new = self.open()
        again = {(claim.job.id, claim.job["JobRunCount"]): claim for claim in new.claims()}
        running = {job for job, one in self.jobs.items() if one.status == 2 and one.lease_end > self.clock.now}
        assert {job for job, _ in again} == running
        self.claims = [entry for entry in self.claims if entry[0]._store is not old]
        self.claims += [(claim, run, claim.job["JobLeaseDuration"]) for (_, run), claim in again.items()]
        return None

    def answers_as_a_scan(self, view):
        scan = Queue(SimpleNamespace(state=view._whole_state(), position=None, warnings=[]))
        assert {job.id: job.status for job in scan.jobs()} == {job: one.status for job, one in self.present().items()}
        assert view.totals() == scan.totals()
        for query in QUERIES:
            assert [job.id for job in view.jobs(**query)] == [job.id for job in scan.jobs(**query)], query

    @invariant()
    def each_writer_and_the_files_agree(self):
        for store in self.stores:
            self.answers_as_a_scan(store)
            assert [store.submitted(key) for key in "kK"] == [self.remembered(key) for key in "kK"]
        gone = {job: one.status for job, one in self.jobs.items() if one.left is not None}
        assert {job: self.stores[-1].finished(job).status for job in gone} == gone
        assert [job.status for job in self.stores[0].wait(gone, timeout=0)] == list(gone.values())
        for job in list(self.present())[:1]:
            with pytest.raises(TimeoutError):
                self.stores[0].wait(job, timeout=0)
        logged = {job.id: job.status for job in jobqueue.read(self.spool).jobs()}
        recorded = [(job.id, job.status) for job in jobqueue_replay.history(self.spool)] if gone else []
        assert len(dict(recorded)) == len(recorded)
        assert logged | dict(recorded) == {job: one.status for job, one in self.jobs.items()}

    def teardown(self):
        for store in self.stores:
            store.close()
        self.patches.undo()
        shutil.rmtree(self.spool)


class SoleWriterMachine(ClaimsMachine):
    shared = False


TestShared, TestSoleWriter = (pytest.mark.slow(machine.TestCase) for machine in (ClaimsMachine, SoleWriterMachine))
TestShared.settings = TestSoleWriter.settings = settings(
    max_examples=settings().max_examples // 5, stateful_step_count=40
)
