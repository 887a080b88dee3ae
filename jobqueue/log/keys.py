"""The keys of ads. In memory a key has the one spelling that a schedd writes."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, NewType

from jobqueue.errors import InvalidValueError
from jobqueue.memo import Memo

Key = NewType("Key", bytes)

HEADER = Key(b"0.0")
CLUSTER_PROC = -1
_PRIVATE_PROC = -2

# Keys are told apart a million times in one command, so that is done on their bytes and not on their numbers.
# Only those of a job or a private ad start with 1 to 9, and `in` finds a byte ten times as fast if it is a number.
_LOWEST_JOB = b"1"
_LOWEST_CLUSTER = b"01"
_MINUS = ord("-")


class JobId(NamedTuple):
    cluster: int
    proc: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"

    @classmethod
    def parse(cls, text: str) -> "JobId":
        cluster, _, proc = text.partition(".")
        if not (text.isascii() and cluster.isdigit() and proc.isdigit() and len(text) < 24):
            raise InvalidValueError(f"{text!r} is no job id; one looks like 12.0")
        return cls(int(cluster), int(proc))


def job_or_cluster(word: str) -> tuple[int, int | None] | None:
    """What a word of a selection names, as for ``condor_q``. None if it is an owner."""
    found = re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,18})?)?", word)
    return (int(found[1]), int(found[2]) if found[2] else None) if found else None


def ids_among(words: Iterable[str]) -> list[tuple[int, int | None]]:
    return list(filter(None, map(job_or_cluster, words)))


def parse_job_or_cluster(text: str, *, advice: str = "") -> tuple[int, int | None]:
    if not (found := job_or_cluster(text)):
        raise InvalidValueError(f"{text!r} is neither a cluster, like 12, nor a job, like 12.0{advice}")
    return found


def make(cluster: int, proc: int) -> Key:
    return Key(b"0%d.-1" % cluster if proc == CLUSTER_PROC and cluster > 0 else b"%d.%d" % (cluster, proc))


def of_job(job: JobId | str) -> Key:
    return Key(b"%d.%d" % (job if isinstance(job, tuple) else JobId.parse(str(job))))


def of_jobs(jobs: JobId | str | Iterable[JobId | str]) -> list[Key]:
    return [of_job(jobs)] if isinstance(jobs, JobId | str) else list(map(of_job, jobs))


def selection(names: JobId | str | Iterable[JobId | str]) -> list[str]:
    """One name alone is not taken apart."""
    return [str(names)] if isinstance(names, JobId | str) else list(map(str, names))


def of_cluster(cluster: int) -> Key:
    return make(cluster, CLUSTER_PROC)


def of_private_ad(cluster: int) -> Key:
    return make(cluster, _PRIVATE_PROC)


def numbers(key: Key) -> tuple[int, int]:
    cluster, _, proc = key.partition(b".")
    return int(cluster), int(proc)


def cluster_number(key: Key) -> int:
    return int(key.partition(b".")[0])


def cluster_numbers(keys: Iterable[Key]) -> set[int]:
    return set(map(int, {key.partition(b".")[0] for key in keys}))


def is_job(key: Key) -> bool:
    return key >= _LOWEST_JOB and _MINUS not in key


def is_cluster(key: Key) -> bool:
    return _LOWEST_CLUSTER <= key < _LOWEST_JOB and key.endswith(b".-1")


def is_user(key: Key) -> bool:
    return key.startswith(b"0.") and key != HEADER and _MINUS not in key


def jobs_among(keys: Iterable[Key]) -> list[Key]:
    """Like filtering with ``is_job``, without a call for each key."""
    return [key for key in keys if key >= _LOWEST_JOB and _MINUS not in key]


def clusters_among(keys: Iterable[Key]) -> list[Key]:
    return [key for key in keys if key < _LOWEST_JOB and is_cluster(key)]


def cluster_of(job: Key) -> Key:
    return b"0%s.-1" % job.partition(b".")[0]  # type: ignore[return-value]


def clusters_of(jobs: Iterable[Key]) -> list[Key]:
    """Each job's cluster key. The jobs of a cluster share one object, which saves time and memory."""
    cluster_key = Memo[bytes, Key](lambda number: Key(b"0%s.-1" % number))
    return [cluster_key[job.partition(b".")[0]] for job in jobs]


def with_clusters(keys: Collection[Key]) -> set[Key]:
    """These, and the clusters of the jobs among them."""
    return {*keys, *clusters_of(jobs_among(keys))}


def ids(keys: Iterable[Key]) -> list[str]:
    return [key.decode() for key in sorted(keys, key=numbers)]


def is_id(text: str) -> bool:
    return re.fullmatch(r"[1-9][0-9]{0,8}\.[0-9]{1,9}", text) is not None


def is_job_set(key: Key) -> bool:
    return key.endswith(b".-100")


def all_renumbered(keys: Iterable[Key], numbers_now: Mapping[int, int]) -> list[Key]:
    """Renumber the keys of clusters and of their other ads."""
    now = {b"%s%d" % (zero, old): b"%s%d." % (zero, new) for old, new in numbers_now.items() for zero in (b"", b"0")}
    return [Key(now[cluster] + proc) for cluster, _, proc in (key.partition(b".") for key in keys)]
