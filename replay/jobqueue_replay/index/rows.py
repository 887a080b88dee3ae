"""Turning ads and events into the index's rows. No secret gets in."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jobqueue.classad import values
from jobqueue.classad.jsonform import SAME_IN_JSON, json_string, json_text
from jobqueue.classad.types import Name, Value
from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.memo import Memo, map_distinct
from jobqueue.model import codes, stored
from jobqueue.model.factories import factory_of
from jobqueue.model.state import State
from jobqueue.model.stored import StoredAd
from jobqueue.model.table import JobTable
from jobqueue.text import printable, to_text
from jobqueue_replay.events.event import Event, changed_in, job_id

_PLAIN_LINE = re.compile(rb"\w++ (?:%s)" % SAME_IN_JSON.pattern)
_ESCAPE = re.compile(r"\\\\|\\u(d[89ab]..)\\u(d[c-f]..)|\\u(?!00(?:0[^0]|[1-7].))(....)")
_LONGEST_JSON = 100 << 20  # of one ad. Beyond it, its longest values are left out: jsonb holds 256 MiB

Row = tuple[Any, ...]
AsText = Callable[[Value], object]  # each engine has its own way with bytes that are not UTF-8


# The job, the event, its time, whether that is estimated, the generation, the offset, the detail and the changes.
EventRow = tuple[str | None, str, float | None, bool, int, int, str, str]


def of_events(events: Iterable[Event]) -> Iterator[EventRow]:
    """A new job's attributes are in `jobs`."""
    for event in events:
        kind, place = event.event, (event.position.generation, event.position.offset)
        changes = "{}" if kind in ("submitted", "present") else _changes(event)
        yield job_id(event), kind, event.time, event.estimated, *place, printable(event.detail), changes


def of_jobs(table: JobTable, kinds: dict[str, type], text: AsText, lines: Iterable[list[bytes]]) -> Iterator[Row]:
    """The id, its two numbers, the status in words, the typed columns, and each job's ``lines`` as JSON."""
    columns = zip(table.values(*kinds), kinds.values(), strict=True)
    typed = [map_distinct(_integer if kind is int else text, column) for column, kind in columns]
    statuses = map(codes.STATUS_NAMES.get, typed[list(kinds).index("JobStatus")])  # type: ignore[arg-type]
    for key, *cells in zip(table.keys, statuses, *typed, map(_json, lines), strict=True):
        yield key.decode(), *keys.numbers(key), *cells


def queued(state: State, ads: dict[Key, StoredAd]) -> tuple[JobTable, Iterator[list[bytes]]]:
    """The jobs among some ads, and the lines of each."""
    jobs = keys.jobs_among(ads)
    return JobTable(state, jobs), (stored.attribute_lines(ads[key]) for key in jobs)


def of_clusters(ads: dict[Key, StoredAd], text: AsText) -> Iterator[Row]:
    shown = stored.load_into(State(), ((key, ads[key]) for key in keys.clusters_among(ads)))
    for ad in filter(None, map(shown.ad, shown.all_keys())):
        attributes = _json(stored.attribute_lines(ads[ad.key]))
        yield keys.cluster_number(ad.key), text(ad.value("Owner")), factory_of(ad) is not None, attributes


def of_users(ads: dict[Key, StoredAd], text: AsText) -> Iterator[Row]:
    shown = stored.load_into(State(), ((key, ads[key]) for key in filter(keys.is_user, ads)))
    for ad in filter(None, map(shown.ad, shown.all_keys())):
        attributes = _json(stored.attribute_lines(ads[ad.key]))
        yield keys.numbers(ad.key)[1], text(ad.value("User")), text(ad.value("Owner")), attributes


def _changes(event: Event) -> str:
    """``event.changes`` as JSON."""
    return "{" + ", ".join(map(_CHANGES.__getitem__, changed_in(event).items())) + "}"


def _change(item: tuple[Name, tuple[Value | None, Value | None]]) -> str:
    name, pair = item
    old, new = (json_text(value) if value else "null" for value in pair)
    text = f'{json_string(name)}: {{"old": {old}, "new": {new}}}'
    return _fit_for_sql(json.dumps(json.loads(f"{{{text}}}"))[1:-1] if "\n" in text else text)


_CHANGES = Memo(_change, most=4096)


def _integer(value: Value) -> int | None:
    """A real can be too large for a column."""
    number = values.as_int(value)
    return number if number is not None and -(2**63) <= number < 2**63 else None


def _json(lines: list[bytes]) -> str:
    text = "{" + ",".join(map(_MEMBERS.__getitem__, lines)) + "}"
    return text if len(text) < _LONGEST_JSON else _json(sorted(lines, key=len)[:-1])


def _member(line: bytes) -> str:
    name, _, value = line.partition(b" ")
    if _PLAIN_LINE.fullmatch(line):
        return (b'"%s":%s' % (name, value)).decode()
    return _fit_for_sql(f"{json_string(to_text(name))}:{json_text(Value(value))}")


_MEMBERS = Memo(_member, most=20_000)


def _fit_for_sql(json_form: str) -> str:
    """A zero, and a byte that is not UTF-8, are spelled out: PostgreSQL refuses them, and SQLite's clients do."""
    return _ESCAPE.sub(_unescaped, json_form) if "\\u" in json_form else json_form


def _unescaped(found: re.Match[str]) -> str:
    if found[3] and (found[3] == "0000" or "d800" <= found[3] <= "dfff"):
        return "\\" + printable(chr(int(found[3], 16)))
    return json.loads(f'"{found[0]}"') if found.lastindex else found[0]  # a server that is set to ASCII wants no \u
