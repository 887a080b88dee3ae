"""The store against a plain model, through reopening and compaction."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import jobqueue
from tests.support.spools import JOB

# From which statuses a step is possible, and the status after it; None means that the job leaves.
STEPS = {
    "start": ({1}, 2),
    "evict": ({2}, 1),
    "hold": ({1, 2}, 5),
    "release": ({5}, 1),
    "complete": ({2}, None),
    "remove": ({1, 2, 5}, None),
}
VALUES = st.integers(-5, 5) | st.text('a"\\ é', max_size=4)
ACTIONS = st.tuples(st.sampled_from([*STEPS, "submit", "set", "delete"]), st.integers(0, 20), VALUES)


class Undone(Exception):
    pass


class StoreMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.spool = Path(tempfile.mkdtemp())
        self.store = jobqueue.Store.open(self.spool, create=True, compact_above=3000)
        self.jobs, self.next_cluster, self.left = {}, 1, 0

    @rule(actions=st.lists(ACTIONS, max_size=6), commit=st.booleans(), durable=st.booleans())
    def transact(self, actions, commit, durable):
        before = ({job: dict(ad) for job, ad in self.jobs.items()}, self.next_cluster, self.left)
        with contextlib.suppress(Undone), self.store.transaction(durable=durable) as tx:
            for action in actions:
                self.act(tx, *action)
            self.agrees(tx)
            if not commit:
                self.jobs, self.next_cluster, self.left = before
                raise Undone

    def act(self, tx, verb, pick, value):
        if verb == "submit" or not self.jobs:
            ids = tx.submit(JOB | {"X": value}, count=pick % 3 + 1)
            assert {job.cluster for job in ids} == {self.next_cluster}
            self.jobs |= {job: {"status": 1, "shared": value, "x": value} for job in ids}
            self.next_cluster += 1
            return
        job = sorted(self.jobs)[pick % len(self.jobs)]
        ad = self.jobs[job]
        if verb == "set":
            tx.set(job, "x", value)
            ad["x"] = value
        elif verb == "delete":
            tx.delete(job, "X")
            ad["x"] = ad["shared"]
        elif ad["status"] not in STEPS[verb][0]:
            with pytest.raises(jobqueue.InvalidTransitionError):
                getattr(tx, verb)(job)
        else:
            getattr(tx, verb)(job)
            ad["status"] = STEPS[verb][1]
            if ad["status"] is None:
                del self.jobs[job]
                self.left += 1

    @rule()
    def compact(self):
        self.store.compact()

    @rule()
    def reopen(self):
        self.store.close()
        self.store = jobqueue.Store.open(self.spool, compact_above=3000)

    def agrees(self, queue):
        found = {job.id: (job["JobStatus"], job["X"]) for job in queue.jobs()}
        assert found == {job: (ad["status"], ad["x"]) for job, ad in self.jobs.items()}

    @invariant()
    def memory_log_and_history_agree(self):
        self.agrees(self.store)
        self.agrees(queue := jobqueue.read(self.spool))
        assert len(queue._state.cluster_keys()) == len({job.cluster for job in self.jobs})
        history = self.spool / "history"
        assert (history.read_text().count("\n*** ") if history.exists() else 0) == self.left

    def teardown(self):
        self.store.close()
        shutil.rmtree(self.spool)


TestStore = pytest.mark.slow(StoreMachine.TestCase)
TestStore.settings = settings(max_examples=settings().max_examples // 3, stateful_step_count=25)
