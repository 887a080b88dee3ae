"""The cluster numbers to skip, where a schedd may have given out more than a copy knows of."""

from jobqueue.model.cluster_counter import HIGHEST, Numbering

_LEAST, _EACH_SECOND, _MOST = 1000, 10, 1_000_000


def after_gap(next_cluster: int, seconds: float, numbering: Numbering, clusters: int | None) -> int:
    """``seconds`` have passed since the copy. A schedd's own series, such as every tenth number, is kept."""
    if clusters is None:
        clusters = min(_LEAST + _EACH_SECOND * int(max(seconds, 0)), _MOST)
    room = (HIGHEST - next_cluster) // 2
    return next_cluster + min(clusters, room // numbering.step) * numbering.step
