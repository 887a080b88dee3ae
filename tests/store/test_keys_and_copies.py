"""Keys, results and parents' ends, when the queue is put back to an earlier moment, split or merged."""

import shutil

import pytest

import jobqueue
from jobqueue import InvalidValueError, RefusedError, Status, Store
from jobqueue_tools import backup, merge, restore, review, split
from tests.support import cli
from tests.support.spools import JOB


def keyed(store, key, **options):
    with store.transaction() as tx:
        return tx.submit(JOB, key=key, **options)[0]


def submitted(store, key):
    with store.transaction() as tx:
        return tx.submitted(key)


def remove(store):
    with store.transaction() as tx:
        tx.remove("1.0")


ENDS = {
    "success": (lambda store: store.claim("w").complete(result="fine"), (4, 0, "fine"), True),
    "failure": (lambda store: store.claim("w").complete(7, result="boom"), (4, 7, "boom"), False),
    "signal": (lambda store: store.claim("w").complete(-9), (4, None, None), False),
    "removal": (remove, (3, None, None), False),
}


@pytest.mark.parametrize("told_by", ["repository", "spool", "history"])
@pytest.mark.parametrize("end", ENDS)
def test_a_job_that_is_taken_as_finished_gets_the_end_that_it_had(tmp_path, end, told_by):
    finish, expected, child_runs = ENDS[end]
    old, new, repository = tmp_path / "old", tmp_path / "new", tmp_path / "repository"
    with Store.open(old, create=True, keep_generations=0) as store:
        child = keyed(store, "child", after=keyed(store, "parent"))
        backup(old, repository)
        moment = jobqueue.read(old).position
        finish(store)
        later = keyed(store, "later")
        store.claim("w", f"ClusterId == {later.cluster}").complete(result="late")
        if told_by == "history":
            store.compact()
    if told_by == "repository":
        backup(old, repository)
        shutil.rmtree(old)
        cli.run("restore", repository, new, "--at", moment, code=None)
    else:
        restore(repository, new, retire_source=True)
    assert review(new, why=["finished"], finished=True).finished == ["1.0"]
    review(new, all=True, rerun=True)
    with Store.open(new) as store:
        parent = store.finished("1.0")
        assert (parent.status, parent.get("ExitCode"), parent.result) == expected
        assert [claim.job.id for claim in store.claim_many("w", 9)] == [child] * child_runs
        assert (keyed(store, "later"), store.finished(later).result) == (later, "late")
    assert cli.run("history", new, "-af", "ClusterId").stdout.split().count(str(later.cluster)) == 1


def test_a_parent_whose_end_is_not_known_succeeds_only_by_its_id(tmp_path):
    with Store.open(tmp_path / "old", create=True) as store:
        keyed(store, "child", after=keyed(store, "parent"))
        backup(tmp_path / "old", tmp_path / "repository")
    shutil.rmtree(tmp_path / "old")
    restore(tmp_path / "repository", tmp_path / "new")
    report = review(tmp_path / "new", constraint="ClusterId == 1", finished=True)
    assert (report.finished, "name it by its id" in report.not_settled[0].reason) == ([], True)
    assert review(tmp_path / "new", ["1.0"], finished=True).finished == ["1.0"]


@pytest.mark.parametrize("has_finished", [False, True])
def test_a_merge_holds_a_job_whose_key_the_destination_has_too(tmp_path, has_finished):
    with Store.open(tmp_path / "a", create=True) as a, Store.open(tmp_path / "b", create=True) as b:
        keyed(a, "both"), keyed(a, "own"), keyed(b, "both")
        if has_finished:
            b.claim("w").complete()
    numbers = merge(tmp_path / "a", tmp_path / "b").clusters
    assert [(case.job, case.why) for case in review(tmp_path / "b").jobs] == [(f"{numbers[1]}.0", "same-key")]
    with Store.open(tmp_path / "b") as store:
        claimed = {claim.job.id.cluster for claim in store.claim_many("w", 9)}
        assert claimed == {numbers[2], *[1] * (not has_finished)}


def test_a_key_that_has_moved_is_refused_until_it_is_back_or_forgotten(tmp_path, clock):
    a, b = tmp_path / "a", tmp_path / "b"
    with Store.open(a, create=True) as store, Store.open(b, create=True):
        keyed(store, "first"), keyed(store, "second"), keyed(store, "stays")
    for cluster in "12":
        split(a, b, cluster, allow_missing_accounts=True)
    with Store.open(a) as store:
        for key in ("first", "second"):
            with pytest.raises(RefusedError, match=str(b)):
                keyed(store, key)
        assert (str(keyed(store, "stays")), submitted(store, "new")) == ("3.0", None)
    back = split(b, a, constraint='JobQueueKey == "first"', allow_missing_accounts=True)
    with Store.open(a) as store:
        assert store.job(keyed(store, "first")).status == Status.IDLE
        assert [keyed(store, "first").cluster] == list(back.clusters.values())
        clock.advance(86_402)
        assert submitted(store, "second") is None


def test_a_child_can_be_held_while_it_waits(queue):
    child = keyed(queue, "child", after=keyed(queue, "parent"))
    with queue.transaction() as tx:
        tx.hold(child)
    claim = queue.claim("w")
    with pytest.raises(InvalidValueError, match="twice"):
        queue.complete_many([claim, claim])
    claim.complete()
    assert queue.claim("w") is None
    with queue.transaction() as tx:
        tx.release(child)
    assert queue.claim("w").job.id == child
