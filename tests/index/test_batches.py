from jobqueue.model.state import State
from jobqueue_replay.index import batches


def queue(clusters, jobs, *, shared, own):
    lines = []
    for cluster in range(1, clusters + 1):
        lines += [f"101 0{cluster}.-1 Job Machine", f'103 0{cluster}.-1 Shared "{str(cluster) * shared}"']
        for proc in range(jobs):
            lines += [f"101 {cluster}.{proc} Job Machine", f'103 {cluster}.{proc} Own "{"x" * own}"']
    (state := State()).apply("\n".join([*lines, ""]).encode())
    return state


def lengths(state):
    found = list(batches.of_ads(state, state.job_keys()))
    assert [key for batch in found for key in batch.present] == state.job_keys()
    return [len(batch.present) for batch in found]


def test_huge_jobs_and_huge_clusters_come_few_at_a_time():
    assert lengths(queue(1, 12, shared=1, own=1_000_000)) == [5, 5, 2]
    assert lengths(queue(9, 1, shared=1_000_000, own=1)) == [6, 3]


def test_the_jobs_of_one_huge_cluster_come_many_at_a_time():
    assert lengths(queue(1, 1500, shared=9_000_000, own=1)) == [1000, 500]
