"""A run that is worked out for a stand-in gives what the lifecycle gives for the job itself."""

import inspect
import re
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from jobqueue.log import records
from jobqueue.model import kinds, lifecycle
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.store import runs

JOB, CLUSTER, NOW = b"7.3", b"07.-1", 1_800_000_000.25
NAMED = re.findall(r'"([A-Z][a-z]+[A-Za-z]*)"', inspect.getsource(lifecycle) + inspect.getsource(kinds))
NAMES = st.sampled_from(sorted({*NAMED, *map(str.upper, runs.READ), "Other"}))
LITERALS = [b"0", b"1", b"9", b"2.5", b"true", b"undefined", b'"External"', b'"1#ab"', None]
CHANGES = st.dictionaries(NAMES, st.sampled_from(LITERALS), max_size=12)
EXPRESSIONS = st.dictionaries(NAMES, st.sampled_from([b"Other + 1", b"ProcId == 3"]), max_size=1)


def queue_with(own, shared):
    state = State()
    for key, layers in ((CLUSTER, shared), (JOB, [{"ProcId": b"3"}, *own, {"JobStatus": b"1"}])):
        state.apply(records.joined([records.create(key), *(records.changes(key, changes) for changes in layers)]))
    return state


@settings(max_examples=5 * settings().max_examples)
@given(st.tuples(CHANGES, CHANGES, EXPRESSIONS), st.tuples(CHANGES, EXPRESSIONS), st.sampled_from([0, 3, -9]))
def test_the_same_records(own, shared, exit_code):
    state = queue_with(own, shared)
    if run := runs.run_of(state.job(JOB), NOW, 'a "worker"', 30.5):
        claimed = records.changes(JOB, lifecycle.claim(state.job(JOB), NOW, 'a "worker"', 30.5, "f00"))
        assert sorted(run.start(JOB, NOW, b"f00").splitlines()) == sorted(claimed.splitlines())
        state.apply(claimed)
        for second, code in ((int(NOW), 0), (int(NOW) + 4, 0), (int(NOW) + 4, exit_code)):
            completed = records.changes(JOB, lifecycle.complete(state.job(JOB), second, code))
            (after := State(state)).apply(completed)
            assert run.completion(JOB, second, code) == (completed if lifecycle.may_leave(after.job(JOB)) else None)
    else:
        assert own[-1] or shared[-1]


@given(CHANGES, CHANGES)
def test_the_lifecycle_reads_nothing_else(own, shared):
    job = queue_with([own], [shared]).job(JOB)
    with (
        mock.patch.object(Ad, "raw", autospec=True, side_effect=Ad.raw) as one,
        mock.patch.object(Ad, "names_among", autospec=True, side_effect=Ad.names_among) as several,
    ):
        job = job.changed(lifecycle.claim(job, NOW, "w", 30, ""))
        lifecycle.may_leave(job.changed(lifecycle.complete(job, int(NOW), 0)))
    read = {call.args[1] for call in one.mock_calls}.union(*(call.args[1] for call in several.mock_calls))
    assert "JobStatus" in read and read <= set(runs.READ)
