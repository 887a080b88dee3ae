"""Turning ads and events into the index's rows, and its rows back into ads. No secret gets in.

Rows go in through ``executemany`` and not through sqlite-utils. Its ``insert_all`` takes nearly three times as long,
and importing it would add two fifths to an answer from the index.
"""

import json
import re
import sqlite3
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import islice
from typing import Any

from jobqueue import progress
from jobqueue.classad import syntax, values
from jobqueue.classad.jsonform import json_string, json_text
from jobqueue.classad.types import Value
from jobqueue.finished.table import HistoryTable
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.memo import map_distinct
from jobqueue.model import codes, stored
from jobqueue.model.factories import factory_of
from jobqueue.model.state import State
from jobqueue.model.stored import StoredAd
from jobqueue.model.table import JobTable
from jobqueue.text import printable, to_text
from jobqueue_replay.events.builder import TrackingState
from jobqueue_replay.events.event import Event
from jobqueue_replay.index.schema import FINISHED_COLUMNS, JOB_COLUMNS
from jobqueue_replay.times import iso

_BATCH = 5000
_SAME_IN_JSON = re.compile(rb'\w++ (?:[0-9]{1,18}|"[ !#-\[\]-~]*+")')
_STRAY_BYTE = re.compile(r"\\\\|\\ud[89ab]..\\u....|\\udc([89a-f].)")


class IndexBackedState(TrackingState):
    """The indexed state, of which only the ads that are needed are in memory."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__()
        self._connection = connection
        self._asked: set[Key] = set()
        self.touched: set[Key] = set()

    def prepare(self, touched: Iterable[Key]) -> None:
        for key in touched:
            self.touched.add(key)
            self._load(key)
            if keys.is_job(key):
                self._load(keys.cluster_of(key))

    def jobs_of(self, cluster: Key) -> Collection[Key]:
        query = "select id from jobs where ClusterId = ?"
        for (job,) in self._connection.execute(query, (keys.cluster_number(cluster),)).fetchall():
            self._load(key := keys.of_job(job))
            if key in self:
                self.joined(key)
        return super().jobs_of(cluster)

    def _load(self, key: Key) -> None:
        if key not in self._asked:
            self._asked.add(key)
            stored.load_into(self, self._connection.execute("select key, ad from _ads where key = ?", (key,)))


def write_ads(connection: sqlite3.Connection, state: State, changed: Collection[Key]) -> None:
    """Bring the rows of these ads in line with the state, which must have their clusters too."""
    with progress.task("Writing the index", len(changed)) as advance:
        remaining = iter(changed)
        while batch := list(islice(remaining, _BATCH)):
            _delete(connection, [key for key in batch if key not in state])
            public = {
                key: stored.without_secrets(state, key)
                for key in batch
                if key in state and (keys.is_job(key) or keys.is_cluster(key) or keys.is_user(key))
            }
            connection.executemany("replace into _ads values (?, ?)", public.items())
            _write_jobs(connection, state, public)
            shown = stored.load_into(State(), ((key, ad) for key, ad in public.items() if not keys.is_job(key)))
            for ad in filter(None, map(shown.ad, shown.all_keys())):
                (cluster, proc), owner, attributes = (
                    keys.numbers(ad.key),
                    _text(ad.value("Owner")),
                    _json(public[ad.key]),
                )
                if keys.is_cluster(ad.key):
                    row = (cluster, owner, factory_of(ad) is not None, attributes)
                    connection.execute("replace into clusters values (?, ?, ?, ?)", row)
                else:
                    user = (proc, _text(ad.value("User")), owner, attributes)
                    connection.execute("replace into users values (?, ?, ?, ?)", user)
            advance(len(batch))


def write_events(connection: sqlite3.Connection, events: Iterable[Event]) -> int:
    """Routine updates are left out, and a new job's attributes are in `jobs`."""
    rows = (
        (
            event.job and str(event.job),
            event.event,
            None if event.time is None else iso(event.time),
            event.estimated,
            event.position.generation,
            event.position.offset,
            printable(event.detail),
            "{}" if event.event in ("submitted", "present") else _valid_unicode(json.dumps(event.changes)),
        )
        for event in events
        if event.event != "updated"
    )
    written = 0
    while batch := list(islice(rows, _BATCH)):
        connection.executemany("insert into events values (null, ?, ?, ?, ?, ?, ?, ?, ?)", batch)
        written += len(batch)
    return written


def write_finished(connection: sqlite3.Connection, table: HistoryTable) -> None:
    rows = (
        (
            key.decode(),
            *keys.numbers(key),
            codes.STATUS_NAMES.get(typed[0]),
            *typed,
            "{" + ",".join(map(_member, lines)) + "}",
        )
        for key, lines, *typed in zip(
            table.keys, table.attribute_lines(), *_typed(table, FINISHED_COLUMNS), strict=True
        )
    )
    marks = ", ".join("?" * (len(FINISHED_COLUMNS) + 5))
    connection.executemany(f"insert or ignore into finished_jobs values ({marks})", rows)


def _typed(table: JobTable, kinds: dict[str, type]) -> list[list[Any]]:
    columns = zip(table.values(*kinds), kinds.values(), strict=True)
    return [map_distinct(values.as_int if kind is int else _text, column) for column, kind in columns]


def _write_jobs(connection: sqlite3.Connection, state: State, public: dict[Key, StoredAd]) -> None:
    table = JobTable(state, list(filter(keys.is_job, public)), with_secrets=False)
    columns = _typed(table, JOB_COLUMNS)
    rows = (
        (key.decode(), *keys.numbers(key), codes.STATUS_NAMES.get(typed[1]), *typed, _json(public[key]))
        for key, *typed in zip(table.keys, *columns, strict=True)
    )
    connection.executemany(f"replace into jobs values ({', '.join('?' * (len(JOB_COLUMNS) + 5))})", rows)


def _delete(connection: sqlite3.Connection, gone: list[Key]) -> None:
    connection.executemany("delete from _ads where key = ?", ((key,) for key in gone))
    connection.executemany("delete from jobs where id = ?", ((key.decode(),) for key in gone if keys.is_job(key)))
    for key in gone:
        if keys.is_cluster(key):
            connection.execute("delete from clusters where ClusterId = ?", keys.numbers(key)[:1])
        elif keys.is_user(key):
            connection.execute("delete from users where id = ?", keys.numbers(key)[1:])


def _text(value: Value) -> str | bytes | None:
    """SQLite's text must be UTF-8, so anything else is kept as a blob."""
    text = values.as_str(value)
    try:
        return text and text.encode().decode()
    except UnicodeEncodeError:
        return syntax.unquote(value)


def _json(ad: StoredAd) -> str:
    return "{" + ",".join(map(_member, stored.attribute_lines(ad))) + "}"


@lru_cache(maxsize=4096)
def _member(line: bytes) -> str:
    name, _, value = line.partition(b" ")
    if _SAME_IN_JSON.fullmatch(line):
        return (b'"%s":%s' % (name, value)).decode()
    return _valid_unicode(f"{json_string(to_text(name))}:{json_text(Value(value))}")


def _valid_unicode(json_form: str) -> str:
    """SQLite would give a byte that is not UTF-8 back as text that no client can decode, so it is spelled out."""
    return _STRAY_BYTE.sub(lambda found: rf"\\x{found[1]}" if found[1] else found[0], json_form)
