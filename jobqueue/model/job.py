"""One job: its own ad over its cluster's."""

from collections.abc import Iterator, Mapping
from typing import Any

from jobqueue.classad import evaluation, secrets, syntax, values
from jobqueue.log import keys
from jobqueue.log.keys import JobId
from jobqueue.model import ads
from jobqueue.model.state import State
from jobqueue.text import to_bytes, to_text


class JobAd:
    """A job's values as the log has them. Names are lower-case bytes."""

    __slots__ = ("cluster", "key", "own")

    def __init__(self, key: bytes, own: bytes, cluster: bytes) -> None:
        self.key, self.own, self.cluster = key, own, cluster

    @classmethod
    def of(cls, state: State, key: bytes) -> "JobAd":
        return cls(key, state.ads[key], state.ads.get(keys.cluster_of(key), b""))

    def raw(self, name: bytes) -> bytes | None:
        return ads.lookup(self.own, name) or ads.lookup(self.cluster, name)

    def attributes(self, *, with_secrets: bool = False) -> ads.Attributes:
        if with_secrets:
            return ads.overlaid(self.own, self.cluster)
        return ads.overlaid(secrets.without_secrets(self.own), secrets.without_secrets(self.cluster))

    def evaluated(self, expression: bytes) -> bytes:
        names = evaluation.names_read(expression, lambda name: filter(None, [self.raw(name)]))
        if names is None:
            return evaluation.evaluated(expression, self.attributes(with_secrets=True).values())
        return evaluation.evaluated(expression, [(name, value) for name in names if (value := self.raw(name))])

    def value(self, name: bytes) -> bytes:
        """An attribute, evaluated."""
        raw = self.raw(name) or values.UNDEFINED
        return raw if syntax.is_literal(raw) else self.evaluated(name)

    def integer(self, name: bytes) -> int | None:
        return values.as_int(self.value(name))

    def string(self, name: bytes) -> str | None:
        return values.as_str(self.value(name))

    @property
    def status(self) -> int | None:
        return self.integer(b"jobstatus")


class Job(Mapping[str, Any]):
    """A job as it was when it was asked for. Names ignore letter case. Secrets can be looked up, but are not listed."""

    def __init__(self, ad: JobAd) -> None:
        self._ad = ad

    @property
    def id(self) -> JobId:
        return JobId(*keys.numbers(self._ad.key))

    def evaluate(self, expression: str) -> Any:
        return values.decode(self._ad.evaluated(syntax.expression(expression)))

    def __getitem__(self, name: str) -> Any:
        value = self._ad.raw(to_bytes(name).lower()) if isinstance(name, str) and name.split() == [name] else None
        if value is None:
            raise KeyError(name)
        return values.decode(value)

    def __iter__(self) -> Iterator[str]:
        return (to_text(name) for name, _ in self._ad.attributes().values())

    def __len__(self) -> int:
        return len(self._ad.attributes())

    def __repr__(self) -> str:
        return f"<Job {self.id}>"
