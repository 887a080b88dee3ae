"""The keys of ads. In memory a key is bytes, in the one spelling that a schedd writes."""

from collections.abc import Iterable
from typing import NamedTuple

from jobqueue.errors import InvalidValueError

HEADER = b"0.0"
# As a number, `in` finds it ten times as fast.
MINUS = ord("-")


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


def make(cluster: int, proc: int) -> bytes:
    return b"0%d.-1" % cluster if proc == -1 and cluster > 0 else b"%d.%d" % (cluster, proc)


def of_job(job: JobId | str) -> bytes:
    return b"%d.%d" % (job if isinstance(job, tuple) else JobId.parse(str(job)))


def numbers(key: bytes) -> tuple[int, int]:
    cluster, _, proc = key.partition(b".")
    return int(cluster), int(proc)


def is_job(key: bytes) -> bool:
    return key >= b"1" and MINUS not in key


def is_cluster(key: bytes) -> bool:
    return key.endswith(b".-1") and b"01" <= key < b"1"


def is_user(key: bytes) -> bool:
    return key.startswith(b"0.") and key != HEADER and MINUS not in key


def cluster_of(job: bytes) -> bytes:
    return b"0" + job[: job.index(b".")] + b".-1"


def ids(keys: Iterable[bytes]) -> list[str]:
    return [key.decode() for key in sorted(keys, key=numbers)]
