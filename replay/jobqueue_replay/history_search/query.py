"""Asking history files a question, as ``condor_history`` does."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from math import inf
from typing import NamedTuple

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.errors import InvalidValueError
from jobqueue.history_format.records import Block, Record, Warn, blocks, readable, records_in
from jobqueue.history_format.table import HistoryTable
from jobqueue.log import keys
from jobqueue.log.file import LogFile
from jobqueue.memo import map_distinct
from jobqueue.second_core import shared_map
from jobqueue.text import to_text

_SMALL_BLOCKS = 7  # a file's first, which are not worth a helper

_SoundOnes = Callable[[list[Record]], list[Record]]


@dataclass(frozen=True)
class Query:
    names: Sequence[str] = ()  # any of these clusters, jobs and owners
    constraints: Sequence[str] = ()  # and all of these
    since: float | None = None  # when a job left the queue, or its run ended
    until: float | None = None
    stop_at: str | None = None  # a job, or an expression: the first such record ends the reading
    limit: int | None = None
    scan_limit: int | None = None
    forwards: bool = False
    keeps: Callable[[HistoryTable], Sequence[object]] | None = None

    def require_valid(self) -> None:
        self.conditions()
        self.stop()

    def conditions(self) -> list[Value]:
        named = [" || ".join(map(_condition_for, self.names))] if self.names else []
        when = "(EpochWriteDate ?: EnteredCurrentStatus ?: CompletionDate)"
        limits = (
            f"{when} {sign} {int(time)}" for sign, time in ((">=", self.since), ("<=", self.until)) if time is not None
        )
        return list(map(syntax.expression, (*named, *self.constraints, *limits)))

    def clusters(self) -> set[int] | None:
        """The only ones whose records matter, if that is known."""
        ids = keys.ids_among(self.names)
        is_only = ids and len(ids) == len(self.names) and self.stop_at is None and self.scan_limit is None
        return {cluster for cluster, _ in ids} if is_only else None

    def stop(self) -> Value | None:
        if self.stop_at is None:
            return None
        if self.forwards:
            raise InvalidValueError("reading stops at a job or a completion date only when it goes backwards")
        return syntax.expression(_condition_for(self.stop_at) if keys.job_or_cluster(self.stop_at) else self.stop_at)


class _Findings(NamedTuple):
    records: list[Record]
    places: list[int]  # of those, among all of the block's records
    scanned: int
    has_stopped: bool
    warnings: list[str]


def answer(files: list[LogFile], query: Query, warn: Warn, *, with_secrets: bool = False) -> Iterator[HistoryTable]:
    """A table at a time, none of them empty. ``files`` are oldest first."""
    in_order = files if query.forwards else files[::-1]
    parts = (block for file in in_order for block in blocks(file, forwards=query.forwards))
    clusters, choose = query.clusters(), _chooser(query, with_secrets=with_secrets)
    named = clusters and re.compile(rb"ClusterId ?= ?(?:%s)\b" % b"|".join(b"%d" % number for number in clusters))

    def search(block: Block) -> _Findings:
        warnings = list[str]()
        found = [] if named and not named.search(block.data) else records_in(block, warnings.append)
        chosen = choose(
            found if query.forwards else found[::-1], lambda kept: readable(kept, block.file, warnings.append)
        )
        return chosen._replace(warnings=warnings + chosen.warnings)

    def findings() -> Iterator[_Findings]:
        yield from map(search, islice(parts, _SMALL_BLOCKS))
        for next_one in islice(parts, 1):
            yield from shared_map(search, chain([next_one], parts))

    return _within_limits(findings(), query, warn, with_secrets=with_secrets)


def answer_among(batches: Iterable[list[Record]], query: Query, warn: Warn) -> Iterator[HistoryTable]:
    """Answer from records that are known to be sound, and come in the order that is asked for."""
    choose = _chooser(query, with_secrets=False)
    return _within_limits((choose(batch, list) for batch in batches), query, warn, with_secrets=False)


def _within_limits(
    findings: Iterator[_Findings], query: Query, warn: Warn, *, with_secrets: bool
) -> Iterator[HistoryTable]:
    to_show, to_scan = (inf if limit is None else limit for limit in (query.limit, query.scan_limit))
    for found in findings if to_show and to_scan else ():
        shown = found.records[: int(min(to_show, bisect_left(found.places, to_scan)))]
        to_show, to_scan = to_show - len(shown), to_scan - found.scanned
        for warning in found.warnings:
            warn(warning)
        if shown:
            yield (table := HistoryTable(shown, with_secrets=with_secrets))
            for warning in table.warnings():
                warn(warning)
        if found.has_stopped or to_show <= 0 or to_scan <= 0:
            return


def _chooser(query: Query, *, with_secrets: bool) -> Callable[[list[Record], _SoundOnes], _Findings]:
    conditions, stop = query.conditions(), query.stop()

    def choose(found: list[Record], sound: _SoundOnes) -> _Findings:
        table, has_stopped = HistoryTable(found, with_secrets=with_secrets), False
        if stop and True in (stops := map_distinct(values.is_true, table.evaluate(stop)[0])):
            table, has_stopped = table.first(stops.index(True)), True
        for condition in conditions:
            table = table.where(condition)
        table = table.kept(query.keeps(table)) if query.keeps else table
        places, kept = {id(record): place for place, record in enumerate(found)}, sound(table.records)
        return _Findings(kept, [places[id(record)] for record in kept], len(found), has_stopped, table.warnings())

    return choose


def _condition_for(name: str) -> str:
    if not (named := keys.job_or_cluster(name)):
        return f"{'User' if '@' in name else 'Owner'} == {to_text(values.encode(name))}"
    cluster, proc = named
    return f"ClusterId == {cluster}" + ("" if proc is None else f" && ProcId == {proc}")
