"""A follower sends each record of ``history`` once, however often that is rotated between two of its rounds."""

from contextlib import closing

import pytest

from jobqueue.spool.history_file import next_rotated
from jobqueue_tools.backups.history_tail import HistoryTail


def record(cluster):
    return b"ClusterId = %d\n*** Offset = 0 ClusterId = %d ProcId = 0\n" % (cluster, cluster)


@pytest.mark.parametrize("is_there", [True, False])
@pytest.mark.parametrize("rotations", range(4))
def test_no_rotated_file_is_passed_over(tmp_path, is_there, rotations):
    def write(clusters):
        for cluster in clusters:
            if cluster != clusters[0]:
                history.rename(next_rotated(history))
            with history.open("ab") as file:
                file.write(record(cluster))

    history = tmp_path / "history"
    write([1, 2] * is_there)
    with closing(HistoryTail(history)) as tail:
        for first in (10, 20):
            if history.exists():
                next_rotated(history).write_bytes(record(99))  # as a merge leaves one
            write(clusters := range(first, first + rotations + 1))
            gained = tail.gained()
            assert gained == b"".join(map(record, clusters))
            tail.sent(gained)
