"""The part of a selection that SQL can do. It lets too many jobs through, never too few: ClassAds decide the rest."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from jobqueue.classad import syntax
from jobqueue.classad.types import Value
from jobqueue.log import keys
from jobqueue_replay import nodes
from jobqueue_replay.index.postgres.partitions import believable

# Requests, usage and priority are often expressions, and may give another value now than when they were indexed.
_NOT_FIXED = ("RequestCpus", "RequestMemory", "MemoryUsage", "JobPrio")
_PLAIN = r"[ !#-\[\]-~]{0,200}"  # text that its column holds as it is, and whose case SQL sees as ClassAds do
_COMPARISON = re.compile(
    rf'(?i)\(*\s*(?:MY\.)?([A-Z]\w*)\s*(==|=\?=|\sis\s|<=?|>=?)\s*(?:(-?\d{{1,18}})|"({_PLAIN})")\s*\)*'
)


@dataclass
class Filter:
    columns: dict[str, type]
    conditions: list[str] = field(default_factory=lambda: ["true"])
    values: list[object] = field(default_factory=list)

    @property
    def sql(self) -> str:
        return " and ".join(f"({condition})" for condition in self.conditions)

    def add(self, condition: str, *values: object) -> None:
        self.conditions.append(condition)
        self.values += values

    def named(self, names: list[str], *, by_account: bool) -> None:
        """Any of some clusters, jobs and owners. With ``by_account``, any name can be a ``User``."""
        owners = [name.lower() for name in names if not keys.job_or_cluster(name)]
        if names and all(re.fullmatch(_PLAIN, name) for name in owners):
            ids = keys.ids_among(names)
            parts = {
                "clusterid": [cluster for cluster, proc in ids if proc is None],
                "id": [f"{cluster}.{proc}" for cluster, proc in ids if proc is not None],
                "lower(owner)": owners,
                'lower("user")': [name for name in owners if by_account or "@" in name],
            }
            given = {column: found for column, found in parts.items() if found}
            self.add(" or ".join(f"{column} = any(%s)" for column in given), *given.values())

    def on_node(self, host: str | None) -> None:
        if host is not None and re.fullmatch(_PLAIN, host):
            self.add("nodes @> %s::text[]", [nodes.short_name(host)])

    def between(self, since: float | None, until: float | None) -> None:
        """The condition on a finished job's time. A job without a believable one is left to ClassAds."""
        for sign, seconds in ((">=", since), ("<=", until)):
            if seconds is not None and believable(seconds):
                self.add(f"time {sign} to_timestamp(%s) or time = 'epoch'", int(seconds))

    def fitting(self, constraints: Iterable[Value]) -> None:
        """The clauses that compare a column with a literal, or are alternatives of such."""
        for clause in (clause for constraint in constraints for clause in syntax.clauses(constraint)):
            parts = [self._comparison(part.strip()) for part in clause.decode("latin-1").split("||")]
            if len(known := list(filter(None, parts))) == len(parts):
                self.add(" or ".join(condition for condition, _ in known), *(value for _, value in known))

    def _comparison(self, text: str) -> tuple[str, object] | None:
        kinds = {name.lower(): kind for name, kind in self.columns.items() if name not in _NOT_FIXED}
        if not (found := _COMPARISON.fullmatch(text)):
            return None
        name, sign, number, string = found[1].lower(), found[2][0], found[3], found[4]
        kind = (kinds | {"clusterid": int, "procid": int}).get(name)
        if kind is int and number:
            # A real is cut to fit its column, and one that is too large is not there.
            return f'"{name}" {sign}= %s or "{name}" is null' if sign in "<>" else f'"{name}" = %s', int(number)
        return (f'lower("{name}") = %s', string.lower()) if kind is str and not number and sign not in "<>" else None
