"""A job as Python programs see it."""

from collections.abc import Iterator, Mapping
from typing import Any

from jobqueue.classad import payload, syntax, values
from jobqueue.log import keys
from jobqueue.log.keys import JobId
from jobqueue.model.ad import Ad
from jobqueue.model.codes import STATUSES, Status


class Job(Mapping[str, Any]):
    """A job as it was when it was asked for. Names ignore letter case. Secrets can be looked up, but are not listed."""

    def __init__(self, ad: Ad) -> None:
        self._ad = ad

    @property
    def id(self) -> JobId:
        return JobId(*keys.numbers(self._ad.key))

    @property
    def status(self) -> Status | None:
        """This is None if its JobStatus is none of HTCondor's."""
        return Status(number) if (number := self._ad.status) is not None and number in STATUSES else None

    @property
    def payload(self) -> Any:
        return payload.unpacked(self._ad.string(payload.PAYLOAD))

    @property
    def result(self) -> Any:
        return payload.unpacked(self._ad.string(payload.RESULT))

    def evaluate(self, expression: str) -> Any:
        return values.decode(self._ad.evaluated(syntax.expression(expression), with_secrets=True))

    def __getitem__(self, name: str) -> Any:
        is_one_word = isinstance(name, str) and name.split() == [name]
        if not is_one_word or (value := self._ad.raw(name)) is None:
            raise KeyError(name)
        return values.decode(value)

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._ad.attributes().values())

    def __len__(self) -> int:
        return len(self._ad.attributes())

    def __repr__(self) -> str:
        return f"<Job {self.id}>"
