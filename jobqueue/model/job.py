"""A job as Python programs see it."""

from collections.abc import Iterator, Mapping
from typing import Any

from jobqueue.classad import syntax, values
from jobqueue.log import keys
from jobqueue.log.keys import JobId
from jobqueue.model.ad import Ad


class Job(Mapping[str, Any]):
    """A job as it was when it was asked for. Names ignore letter case. Secrets can be looked up, but are not listed."""

    def __init__(self, ad: Ad) -> None:
        self._ad = ad

    @property
    def id(self) -> JobId:
        return JobId(*keys.numbers(self._ad.key))

    def evaluate(self, expression: str) -> Any:
        return values.decode(self._ad.evaluated(syntax.expression(expression)))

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
