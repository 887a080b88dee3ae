"""The cluster numbers to skip, where a schedd may have given out more than a copy knows of."""

from jobqueue.model.cluster_counter import HIGHEST, Numbering

_LEAST, _EACH_SECOND, _SLOWER_AFTER_SECONDS = 1000, 10, 100_000


def after_gap(next_cluster: int, seconds: float, numbering: Numbering, clusters: int | None) -> int:
    """``seconds`` have passed since the copy. A schedd's own series, such as every tenth number, is kept."""
    if clusters is None:
        # It never stops growing, so that a later restore of the same copy starts above an earlier one.
        early = min(age := int(max(seconds, 0)), _SLOWER_AFTER_SECONDS)
        clusters = _LEAST + _EACH_SECOND * early + age - early
    room = (HIGHEST - next_cluster) // 2
    return next_cluster + min(clusters, room // numbering.step) * numbering.step
