"""Values come back as they went in, or are refused."""

import tempfile

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import jobqueue
from jobqueue import InvalidValueError, Store
from tests.support.spools import submit

TEXT = st.text('a"\\$() \r\n\0é\udce9', max_size=6) | st.text(max_size=4)


def nested(leaves, names):
    return st.recursive(
        st.none() | st.booleans() | st.integers() | TEXT | leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
        max_leaves=6,
    )


def spelled(value):
    """It tells 1 from 1.0 and True, and takes NaN for itself."""
    if isinstance(value, dict):
        return sorted((name, spelled(inner)) for name, inner in value.items()), "dict"
    return list(map(spelled, value)) if isinstance(value, list) else repr(value)


@pytest.mark.slow
@given(nested(st.floats() | st.binary(max_size=2), st.sampled_from(["a", "A", "b", "true", "a b", ""])))
@example(float("inf"))
@example([float("nan"), -0.0])
def test_an_attribute(value):
    with tempfile.TemporaryDirectory() as spool, Store.open(spool, create=True) as store:
        try:
            job = submit(store, Value=value)
        except InvalidValueError:
            assert store.jobs() == []
        else:
            assert spelled(jobqueue.read(spool).job(job)["Value"]) == spelled(value)


@pytest.mark.slow
@given(st.binary() | nested(st.floats(allow_nan=False, allow_infinity=False), TEXT))
def test_any_json_or_bytes_is_a_payload_and_a_result(value):
    with tempfile.TemporaryDirectory() as spool:
        with Store.open(spool, create=True) as store:
            job = submit(store, payload=value)
            store.claim("w").complete(result=value)
        with Store.open(spool) as store:
            done = store.finished(job)
    assert spelled(done.payload) == spelled(done.result) == spelled(value)


@pytest.mark.parametrize("value", [{"a": 1, "A": 2}, b"bytes", 2**63, {1, 2}])
def test_what_an_attribute_cannot_hold(queue, value):
    with pytest.raises(InvalidValueError):
        submit(queue, Value=value)


@pytest.mark.parametrize("value", [(1, 2), {1: 2}, float("nan"), [b""], object()])
def test_what_a_payload_cannot_hold(queue, value):
    with pytest.raises(InvalidValueError):
        submit(queue, payload=value)


def test_hold_as_documented(queue):
    job = submit(queue)
    with queue.transaction() as tx:
        tx.hold(job, "why", 21, 7)
    assert [queue.job(job)[f"HoldReason{part}"] for part in ("", "Code", "SubCode")] == ["why", 21, 7]
