"""Asking a fleet's index what its spools would be asked. All answers are of one moment."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from jobqueue.classad.types import Value
from jobqueue.errors import UnreadableError
from jobqueue.history_format.records import Record
from jobqueue.log.position import Position
from jobqueue.model import stored
from jobqueue.model.factories import Factory, factories
from jobqueue.model.state import State
from jobqueue.model.totals import CountKey, Counts, Totals, counts, totals_from_counts
from jobqueue.spool import provenance
from jobqueue.text import some_of
from jobqueue_replay.index.postgres import schema
from jobqueue_replay.index.postgres.pushdown import Filter
from jobqueue_replay.index.postgres.server import Connection, Server
from jobqueue_replay.schedd.exposure import Stake
from jobqueue_replay.times import format_duration

_NAME_ENDS = re.compile(rb"\n[^ ]++ ")
_CLUSTER_KEY = "'0' || clusterid || '.-1'"
_RECORDS_AT_ONCE = 500
_NUMBER = r"^-?[0-9]{1,18}(\.[0-9]{0,30})?([eE][-+]?[0-9]{1,2})?$"


@dataclass(frozen=True)
class Indexed:
    """An access point, as its writer last told of it."""

    schedd: str
    host: str | None
    position: Position
    log_age_s: float
    heartbeat_age_s: int
    stale: bool
    fault_verdict: str | None
    fault: str | None
    doubt: str | None
    own_warnings: list[str]
    in_use: bool  # by a schedd, as far as its writer can tell

    @property
    def staleness(self) -> str:
        trouble = f" Its writer last said: {self.fault}" if self.fault else ""
        return f"stale: the index was last in sync with it {format_duration(self.heartbeat_age_s)} ago.{trouble}"

    @property
    def warnings(self) -> list[str]:
        return [*self.own_warnings, *([self.staleness] if self.stale else ())]


class Sum(NamedTuple):
    """Finished jobs of one access point that are alike."""

    schedd: str
    day: int | None  # its start
    values: list[Value]  # as they are written
    jobs: int
    wall: float
    cpu: float


class Fleet:
    def __init__(self, connection: Connection, name: str, schedd: str | None) -> None:
        self._connection, self.name = connection, name
        found = connection.execute(
            'select schedd, own.host, birth, own.generation, own."offset", queue, '
            "extract(epoch from now() - own.log_written)::float, "
            "greatest(extract(epoch from now() - own.heartbeat), 0)::bigint, stale, fault_verdict, own.fault, "
            "own.doubt, own.warnings, in_use "
            "from access_points join _access_points as own using (schedd) order by schedd"
        )
        known = [Indexed(row[0], row[1], Position(*row[2:6]), *row[6:]) for row in found]
        self.access_points = [one for one in known if schedd in (None, one.schedd)]
        self._names = [one.schedd for one in self.access_points]
        if not self.access_points:
            others = f". It has {some_of([one.schedd for one in known], 30)}" if known else ""
            raise UnreadableError(f"{name} has no access point {schedd or 'yet'}{others}", code="missing-index")

    @cached_property
    def counts(self) -> dict[str, Counter[CountKey]]:
        found: dict[str, Counter[CountKey]] = {schedd: Counter() for schedd in self._names}
        query = "select schedd, '[' || string_agg(_kind, ',') || ']', array_agg(jobs) from job_counts"
        for schedd, kinds, numbers in self._rows(f"{query} where schedd = any(%s) group by schedd", self._names):
            found[schedd].update(dict(zip(map(CountKey._make, json.loads(kinds)), numbers, strict=True)))
        return found

    def counted(self, schedd: str | None = None) -> Counter[CountKey]:
        total = Counter[CountKey]()
        for name in [schedd] if schedd else self._names:
            total.update(self.counts[name])
        return total

    def jobs(self, schedd: str) -> Counts:
        return counts(self.counts[schedd].items())

    def totals(self, schedd: str | None = None) -> Totals:
        """By default, these are the totals of all access points together."""
        of_those = [factory for name in ([schedd] if schedd else self._names) for factory in self._factories[name]]
        return totals_from_counts(self.counted(schedd), of_those)

    def exposures(self, downtime: float | None) -> dict[str, tuple[Counter[Stake], Counter[Stake]]]:
        """For each access point, the jobs that an outage puts at risk, and those that survive it."""
        at_risk = "stake <> 'elsewhere' or back_by is not null"
        if downtime is not None:
            at_risk = f"coalesce(back_by <= now() or extract(epoch from back_by - now()) < {float(downtime)}, false)"
        found = {schedd: (Counter[Stake](), Counter[Stake]()) for schedd in self._names}
        query = f"select schedd, stake, {at_risk}, count(*) from exposed_jobs where schedd = any(%s) group by 1, 2, 3"
        for schedd, stake, is_at_risk, jobs in self._rows(query, self._names):
            endangered, surviving = found[schedd]
            if is_at_risk:
                endangered[Stake[stake.upper()]] = jobs
            elif stake != "deferred":
                surviving[Stake[stake.upper()]] = jobs
        return found

    def queue(self, schedd: str, chosen: Filter) -> State:
        """Some jobs with their clusters, and the factories."""
        query = (
            f"with chosen as (select id, clusterid from jobs where schedd = %s and {chosen.sql}) "
            f"select id::bytea, ad from _ads join (select id from chosen union all select {_CLUSTER_KEY} from ("
            "select clusterid from chosen union select clusterid from clusters where schedd = %s and factory"
            ") as t) as wanted using (id) where schedd = %s"
        )
        return stored.load_into(State(), self._rows(query, schedd, *chosen.values, schedd, schedd))

    def merged_from(self, schedd: str, former: list[int]) -> State:
        """The clusters that had one of these numbers before a merge."""
        query = (
            f"select id::bytea, ad from clusters join _ads using (schedd) where schedd = %s and id = {_CLUSTER_KEY} "
            "and attributes @> any(%s::jsonb[])"
        )
        marks = [json.dumps({provenance.FORMER_CLUSTER: number}) for number in former]
        return stored.load_into(State(), self._rows(query, schedd, marks) if marks else ())

    def finished(self, chosen: Filter, *, forwards: bool) -> Iterator[list[tuple[str, Record]]]:
        """One access point's records are in the order of its files, and several ones' in the order of time."""
        of_those, order = "true", ["time", "schedd", "_order"]
        if len(self._names) == 1:
            of_those, order = "schedd = %s", ["_order"]
        query = (
            f"select schedd, id::bytea, _record, _order from finished_jobs where {chosen.sql} and {of_those} "
            f"order by {', '.join(column if forwards else f'{column} desc' for column in order)}"
        )
        values = [*chosen.values, *(self._names if len(self._names) == 1 else ())]
        self._connection.execute(f"declare finished no scroll cursor for {query}", values)
        while found := self._rows(f"fetch {_RECORDS_AT_ONCE} from finished"):
            yield [(schedd, Record(key, _NAME_ENDS.sub(_with_sign, text), at)) for schedd, key, text, at in found]

    def span_of_finished(self) -> tuple[int | None, int | None]:
        ends = ", ".join(f"extract(epoch from {end}(time))::bigint" for end in ("min", "max"))
        query = f"select {ends} from finished_jobs where schedd = any(%s) and time > 'epoch'"
        first, last = self._rows(query, self._names)[0]
        return first, last

    def sums_of_finished(
        self, names: list[str], measures: Sequence[str], days: list[int], since: float | None, until: float | None
    ) -> list[Sum]:
        """``measures`` name the wall time, and then the user and system time of the last run and of all runs."""
        # A name can be spelled in any case, so it is looked for in the record's text.
        at = "nullif(strpos(folded, %s), 0)"
        written = f"coalesce(split_part(substr(text, {at} + %s), E'\\n', 1), 'undefined')"
        starts = [f"\n{name.lower()} " for name in (*measures, *names)]
        numbers = [f"case when v[{n}] ~ '{_NUMBER}' then v[{n}]::float else 0 end" for n in range(1, len(measures) + 1)]
        query = f"""
            with jobs as (
                select distinct on (coalesce(globaljobid, schedd || id), qdate)
                    schedd, extract(epoch from time)::bigint as time, array[{", ".join([written] * len(starts))}] as v
                from finished_jobs,
                    lateral (select encode(_record, 'escape') collate "C" as text offset 0) as plain,
                    lateral (select lower(text) as folded offset 0) as lowered
                where schedd = any(%s)
                order by coalesce(globaljobid, schedd || id), qdate, finished_jobs.time desc, _order desc
            ), sums as (
                select schedd, (%s::bigint[])[width_bucket(time, %s::bigint[])] as day, v[{len(measures) + 1}:] as v,
                    count(*) as jobs, sum({numbers[0]}) as wall,
                    sum(greatest({numbers[1]} + {numbers[2]}, {numbers[3]} + {numbers[4]})) as cpu
                from jobs where time between %s and %s group by 1, 2, 3
            )
            select schedd, day, array(select decode(one, 'escape') from unnest(v) as one), jobs, wall, cpu from sums"""
        places = [part for start in starts for part in (start, len(start))]
        limits = (
            (1 if until is not None else 0) if since is None else int(since),
            2**62 if until is None else int(until),
        )
        return list(map(Sum._make, self._rows(query, *places, self._names, days, days, *limits)))

    @cached_property
    def _factories(self) -> dict[str, list[Factory]]:
        states = defaultdict[str, State](State)
        query = f"select schedd, id::bytea, ad from clusters join _ads using (schedd) where id = {_CLUSTER_KEY}"
        for schedd, *ad in self._rows(f"{query} and factory and schedd = any(%s)", self._names):
            stored.load_into(states[schedd], [(ad[0], ad[1])])
        return {schedd: factories(states[schedd]) for schedd in self._names}

    def _rows(self, query: str, *values: object) -> list[Any]:
        return self._connection.execute(query, values, binary=True, prepare=False).fetchall()


@contextmanager
def snapshot(server: Server) -> Iterator[Connection]:
    with server.errors(), closing(server.connect()) as connection, connection.transaction(force_rollback=True):
        connection.execute("set transaction isolation level repeatable read, read only")
        schema.require_index(connection, server.name)
        yield connection


@contextmanager
def open_fleet(url: str, schedd: str | None = None) -> Iterator[Fleet]:
    with snapshot(server := Server(url)) as connection:
        yield Fleet(connection, server.name, schedd)


def _with_sign(name: re.Match[bytes]) -> bytes:
    return name[0] + b"= "
