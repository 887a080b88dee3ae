import pytest

import jobqueue
from jobqueue import InvalidTransitionError, NoSuchJobError, Status, Store
from jobqueue_tools import merge, split
from tests.support import cli
from tests.support.spools import JOB, append, submit, transaction


def after(store, parents, count=1, **attributes):
    with store.transaction() as tx:
        return tx.submit(JOB | attributes, count, after=parents)


def claimable(store):
    claims = store.claim_many("w", 100)
    for claim in claims:
        claim.release()
    return [str(claim.job.id) for claim in claims]


def end(store, job, exit_code=0):
    store.claim("w", "ClusterId == c && ProcId == p", params={"c": job[0], "p": job[1]}).complete(exit_code)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 0, 1)])
def test_a_job_waits_for_all_its_parents(queue, order):
    with queue.transaction() as tx:
        parts = tx.submit(JOB, 3)
        tx.submit(JOB, 2, after=parts)
    assert queue.job("2.1")["JobQueueAfter"] == "1.0-2"
    for proc in order:
        assert queue.job("2.1").status == Status.HELD
        end(queue, (1, proc))
    assert claimable(queue) == ["2.0", "2.1"]
    assert not {"JobQueueAfter", "HoldReason"} & set(queue.job("2.0"))


def test_a_parent_is_not_taken_for_one_with_a_like_number(queue):
    jobs = [submit(queue, JobPrio=-1) for _ in range(11)]
    (child,) = after(queue, [jobs[0], jobs[10]])
    end(queue, jobs[0])
    assert queue.job(child)["JobQueueAfter"] == "11.0"


@pytest.mark.parametrize("is_before_the_submit", [False, True])
@pytest.mark.parametrize(
    ("exit_code", "why"), [(3, "ended with exit code 3"), (-9, "ended by signal 9"), (None, "was removed")]
)
def test_a_parent_that_fails_holds_it_until_a_person_overrules_that(queue, exit_code, why, is_before_the_submit):
    def fail():
        if exit_code:
            return end(queue, bad, exit_code)
        with queue.transaction() as tx:
            return tx.remove(bad)

    bad, good = submit(queue), submit(queue)
    if is_before_the_submit:
        fail()
    (child,) = after(queue, [bad, good])
    if not is_before_the_submit:
        fail()
    assert queue.job(child)["HoldReason"] == f"it cannot run, since job 1.0 {why}"
    with queue.transaction() as tx:
        tx.release(child)
    assert claimable(queue) == ["2.0"]
    end(queue, good)
    assert claimable(queue) == ["3.0"]


def test_a_second_failure_counts_after_the_first_was_overruled(queue):
    parents = [submit(queue), submit(queue)]
    (child,) = after(queue, parents)
    end(queue, parents[0], 1)
    with queue.transaction() as tx:
        tx.release(child)
    end(queue, parents[1], 2)
    assert (claimable(queue), queue.job(child)["HoldReason"][-6:]) == ([], "code 2")


def test_a_parent_may_have_finished_but_must_have_existed(queue):
    end(queue, parent := submit(queue))
    with queue.transaction() as tx:
        tx.submit(JOB, after=parent)
        with pytest.raises(NoSuchJobError):
            tx.submit(JOB, after="9.0")
        (own,) = tx.submit(JOB)
        tx.submit(JOB, after=str(own))
        tx.start(own)
        tx.complete(own)
    assert claimable(queue) == ["2.0", "4.0"]


def test_no_release_lets_it_run_before_its_parents(queue):
    parent = submit(queue)
    (waiting,), (held,) = after(queue, parent), after(queue, parent, JobStatus=5)
    with queue.transaction() as tx:
        with pytest.raises(InvalidTransitionError, match="waits for other jobs"):
            tx.release(waiting)
        tx.release(held)
    assert claimable(queue) == ["1.0"]
    with queue.transaction() as tx:
        tx.set(waiting, "JobQueueAfter", "")
        tx.release(waiting)
    assert claimable(queue) == ["1.0", "2.0"]


def test_its_own_hold_outlasts_its_parents(queue):
    (child,) = after(queue, parent := submit(queue), JobStatus=5)
    end(queue, parent)
    assert queue.job(child)["HoldReason"] == "submitted on hold"


def test_a_parent_that_left_behind_the_stores_back_holds_it(tmp_path):
    with Store.open(tmp_path, create=True) as store:
        (child,) = after(store, submit(store))
    append(tmp_path, transaction("102 1.0", "102 01.-1"))
    with Store.open(tmp_path) as store:
        assert "the history does not say how" in store.job(child)["HoldReason"]


def test_removing_a_parent_on_the_command_line_tells_its_children(tmp_path):
    with Store.open(tmp_path, create=True) as store:
        (child,) = after(store, submit(store))
    assert cli.document("release", tmp_path, "--constraint", "true", code=1)["error"]["code"] == "no-such-job"
    cli.run("rm", tmp_path, "1.0")
    assert jobqueue.read(tmp_path).job(child)["HoldReason"] == "it cannot run, since job 1.0 was removed"


@pytest.mark.parametrize("selection", [None, "1", "3"])
def test_parents_and_children_move_together(tmp_path, selection):
    with Store.open(tmp_path / "a", create=True) as store:
        with store.transaction() as tx:
            parents = tx.submit(JOB, 3)
        submit(store, JobStatus=5)
        after(store, parents)
        end(store, parents[1])
    with Store.open(tmp_path / "b", create=True) as store:
        for _ in range(4):
            submit(store, JobStatus=5)
    places = tmp_path / "a", tmp_path / "b"
    report = split(*places, selection, allow_missing_accounts=True) if selection else merge(*places)
    first, child = report.clusters[1], f"{report.clusters[3]}.0"
    with Store.open(tmp_path / "b") as store:
        assert claimable(store) == [f"{first}.0", f"{first}.2"]
        store.complete_many(store.claim_many("w", 2))
        assert claimable(store) == [child]
