"""``q`` and ``history`` on a fleet's index. SQL narrows the jobs down, and the code that reads spools does the rest."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from jobqueue.classad import syntax, values
from jobqueue.history_format.records import Record
from jobqueue.history_format.table import HistoryTable
from jobqueue.log import keys, records
from jobqueue.model.table import JobTable
from jobqueue_replay.history_search.query import Query, answer_among
from jobqueue_replay.index.columns import FINISHED_COLUMNS, JOB_COLUMNS
from jobqueue_replay.index.postgres.pushdown import Filter
from jobqueue_replay.index.postgres.reading import Fleet
from jobqueue_replay.server_time import add_server_time
from jobqueue_tools.query.listing.labels import SCHEDD
from jobqueue_tools.query.listing.tables import Occasion, Share
from jobqueue_tools.selection import Selection, former_ids

Warn = Callable[[list[str]], None]


def warnings_of(fleet: Fleet) -> Iterator[str]:
    return (f"{one.schedd}: {warning}" for one in fleet.access_points for warning in one.warnings)


def shares(fleet: Fleet, asked: Selection, target: Any, warn: Warn, *, is_labelled: bool) -> Iterator[Share]:
    now = time.time()
    for point in fleet.access_points:
        state = fleet.queue(point.schedd, _filter_for(fleet, point.schedd, asked))
        for key in list(state.all_keys()) if is_labelled else ():
            state.apply(records.setting(key, SCHEDD, values.encode(point.schedd)))
        add_server_time(state, now)
        jobs = asked.of(JobTable(state, target=target), warn)
        yield Share(jobs, Occasion(now, point.host), point.schedd if is_labelled else None)


def finished(fleet: Fleet, query: Query, host: str | None, warn: Warn, *, is_labelled: bool) -> Iterator[HistoryTable]:
    chosen = Filter(FINISHED_COLUMNS)
    if query.stop_at is None and query.scan_limit is None:  # which go by the records that are not chosen too
        chosen.named(list(query.names), by_account=False)
        chosen.fitting(map(syntax.expression, query.constraints))
        chosen.on_node(host)
        chosen.between(query.since, query.until)

    def labelled(schedd: str, record: Record) -> Record:
        label = b"\n%s = %s" % (SCHEDD.encode(), values.encode(schedd))
        return record._replace(text=record.text + label) if is_labelled else record

    batches = ([labelled(*found) for found in batch] for batch in fleet.finished(chosen, forwards=query.forwards))
    return answer_among(batches, query, lambda warning: warn([warning]))


def _filter_for(fleet: Fleet, schedd: str, asked: Selection) -> Filter:
    chosen = Filter(JOB_COLUMNS)
    if asked.factories:  # whose table counts all their jobs
        chosen.add("clusterid in (select clusterid from clusters where schedd = %s and factory)", schedd)
        return chosen
    former = [cluster for cluster, _ in keys.ids_among(asked.names)]
    if not (former and asked.with_nodes):
        renumbered, _ = former_ids(fleet.merged_from(schedd, former), asked.names)
        chosen.named([*asked.names, *renumbered], by_account=True)
        chosen.fitting(asked.constraints)
        chosen.on_node(asked.host)
        if asked.statuses:
            chosen.add("jobstatus = any(%s)", list(asked.statuses))
    return chosen
