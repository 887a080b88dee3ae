"""The reading half of ``htcondor2.Schedd``, with its names and arguments."""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import Any

from jobqueue.classad import evaluation, syntax
from jobqueue.classad.types import Value
from jobqueue.errors import InvalidValueError
from jobqueue.log import keys
from jobqueue.model.ad import Ad
from jobqueue.spool.host import default_schedd
from jobqueue.spool.layout import StrPath

_INCLUDE_CLUSTER_AD = 0x10  # of htcondor2.QueryOpts


class Schedd:
    """Each call reads the source as it is then. The ads are ``classad2.ClassAd``s, without secrets."""

    def __init__(
        self, source: StrPath | None = None, *, key_file: StrPath | None = None, log: StrPath | None = None
    ) -> None:
        if not isinstance(source, str | os.PathLike | None):
            raise InvalidValueError("name a spool, a backup or a standby, and not a schedd's address")
        self._source, self._key_file, self._log = default_schedd() if source is None else source, key_file, log

    def query(
        self,
        constraint: object = "True",
        projection: Sequence[str] = (),
        callback: Callable[[Any], Any] | None = None,
        limit: int = -1,
        opts: int = 0,
    ) -> list[Any]:
        from jobqueue_replay.asking import queue_table

        if int(opts) & ~_INCLUDE_CLUSTER_AD:
            raise InvalidValueError("of the QueryOpts, only Default and IncludeClusterAd work without a schedd")
        jobs = queue_table(self._source, condition := _text(constraint), key_file=self._key_file, log=self._log)
        clusters = jobs.only(jobs.state.cluster_keys() if opts else ()).where(syntax.expression(condition or "true"))
        found = sorted(chain(clusters, jobs), key=lambda ad: keys.numbers(ad.key)) if opts else iter(jobs)
        ads = (_as_sent(ad, _with_what_it_reads(ad, projection)) for ad in islice(found, _most(limit)))
        return list(ads) if callback is None else [result for result in map(callback, ads) if result is not None]

    def history(
        self, constraint: object = None, projection: Sequence[str] = (), match: int = -1, since: object = None
    ) -> list[Any]:
        return self._finished(constraint, projection, match, since, epochs=False)

    def jobEpochHistory(
        self,
        constraint: object = None,
        projection: Sequence[str] = (),
        match: int = -1,
        since: object = None,
        ad_type: object = None,
    ) -> list[Any]:
        if ad_type not in (None, "EPOCH", ["EPOCH"]):
            raise InvalidValueError("of the epoch file's records, only those of the type EPOCH are read")
        return self._finished(constraint, projection, match, since, epochs=True)

    def _finished(
        self, constraint: object, projection: Sequence[str], match: int, since: object, *, epochs: bool
    ) -> list[Any]:
        from jobqueue_replay.asking import finished_tables

        tables = finished_tables(
            self._source,
            _text(constraint),
            limit=_most(match) or None,
            stop_at=_text(since),
            epochs=epochs,
            key_file=self._key_file,
            log=self._log,
        )
        return [_as_sent(ad, _with_what_it_reads(ad, projection, also=())) for ad in chain.from_iterable(tables)]


def _text(expression: object) -> str | None:
    return None if expression is None else str(expression) or None


def _most(limit: int) -> int | None:
    return None if int(limit) < 0 else int(limit)


def _with_what_it_reads(ad: Ad, projection: Sequence[str], also: Iterable[str] = ("ServerTime",)) -> set[str] | None:
    """A schedd sends the attributes that those which are asked for refer to."""
    if not projection:
        return None
    everything = Value(b"{%s}" % b",".join(map(syntax.reference, (*keys.selection(projection), *also))))
    return evaluation.names_read(everything, lambda name: filter(None, [ad.raw(name)]))


def _as_sent(ad: Ad, names: set[str] | None) -> Any:
    return syntax.classad(pair for lower, pair in ad.attributes().items() if names is None or lower in names)
