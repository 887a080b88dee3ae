"""Giving clusters numbers that are free in another queue, wherever their ads and files have the old ones."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Name, Value
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.model import cluster_counter, dependencies, kinds
from jobqueue.model.cluster_counter import Numbering
from jobqueue.model.factories import factory_of
from jobqueue.model.state import State
from jobqueue.spool import layout, provenance
from jobqueue.text import to_bytes, to_text
from jobqueue_replay.archive.manifest import Entry, Missing
from jobqueue_tools.placement.relocator import REWRITTEN, is_digest
from jobqueue_tools.safety.missing_files import Lacks
from jobqueue_tools.safety.outcomes import Outcomes

# Each pattern's one group is a cluster's number.
_WITH_A_NUMBER = {
    "clusterid": re.compile(r"^(\d{1,10})$"),
    "dagmanjobid": re.compile(r"^(\d{1,10})$"),
    "otherjobremoverequirements": re.compile(r"(?i)\bDAGManJobId\s*(?:=\?=|==|is)\s*(\d{1,10})\b"),
    "jobbatchid": re.compile(r'^"(\d{1,10})\.\d+"$'),
    "jobbatchname": re.compile(r'\+(\d{1,10})"$'),
    "routedtojobid": re.compile(r'^"(\d{1,10})\.\d+"$'),
    "routedfromjobid": re.compile(r'^"(\d{1,10})\.\d+"$'),
}
_CHANGED = (*_WITH_A_NUMBER, "jobsetid")
Item = TypeVar("Item")


def new_numbers(
    clusters: Collection[int],
    used_there: Collection[int],
    here: State,
    seen_here: Collection[int],
    numbering: Numbering,
) -> tuple[dict[int, int], int]:
    """Each cluster's number from now on, and the counter after them.

    New numbers lie above all that either queue gave out, so that none is also that of a DAG's finished node.
    """
    counter, numbers = cluster_counter.next_unused(here, numbering), dict[int, int]()
    if numbering.last:  # any number may have been given out
        highest = max([counter - 1, *(number for number in used_there if number <= numbering.last)])
        counter = highest + 1 + (counter - highest - 1) % numbering.step
        taken = State(here)
        spoken_for = {*clusters, *seen_here, *used_there}
        taken.apply(records.joined(records.create(keys.of_cluster(number)) for number in spoken_for))
        for old in sorted(clusters):
            numbers[old] = numbering.free_from(counter, taken)
            taken.apply(records.create(keys.of_cluster(numbers[old])))
            counter = numbering.after(numbers[old])
        return numbers, counter
    given_out = max(counter - 1, *seen_here, 0)
    unused = max(*used_there, given_out, *clusters) + 1
    counter = unused + (counter - unused) % numbering.step
    for old in sorted(clusters):
        numbers[old] = old if old > given_out else numbering.free_from(counter, here)
        counter = counter if old > given_out else numbering.after(counter)
    return numbers, counter


def renumbered_state(incoming: State, numbers: Mapping[int, int], schedd: str) -> State:
    """It takes all ads out of ``incoming``. A GlobalJobId stays, since a running job is found by it."""
    state, lines = State(), []
    state.take_in(incoming, keys.all_renumbered(incoming.all_keys(), numbers))
    for ad in filter(None, map(state.ad, state.keys_setting_any(_CHANGED))):
        if found := ad.own_values(_CHANGED):
            changes = {name: new for name, value in found if (new := _renumbered(name, value, numbers)) != value}
            lines.append(records.changes(ad.key, changes))
    for ad in filter(None, map(state.ad, state.keys_mentioning(*layout.NUMBERED_MARKS))):
        for name, value in ad.own_values(REWRITTEN):
            old = values.as_str(value) if syntax.is_literal(value) and not name.lower().startswith("submit_") else None
            if old and (path := layout.renumbered(old, numbers)) != old:
                lines.append(records.setting(ad.key, name, values.encode(path)))
    for key in keys.clusters_among(state.keys_mentioning(dependencies.AFTER.encode())):
        if after := values.as_str(state.value(key, dependencies.AFTER)):
            lines.append(
                records.setting(key, dependencies.AFTER, values.encode(dependencies.renumbered(after, numbers)))
            )
    for old_number, number in numbers.items():
        if (key := keys.of_cluster(number)) in state:
            former = {provenance.FORMER_CLUSTER: old_number, provenance.FORMER_SCHEDD: schedd}
            lines.append(records.changes(key, {name: values.encode(value) for name, value in former.items()}))
    state.apply(records.joined([*lines, *_with_own_universe(state)]))
    return state


def _with_own_universe(state: State) -> Iterator[Records]:
    """HTCondor 25 never starts a parallel job that it has loaded with the universe in its cluster's ad."""
    clusters = {
        key for key in state.cluster_keys() if kinds.is_parallel(state.job(key)) and not factory_of(state.ad(key))
    }
    for key in (key for key in state.job_keys() if keys.cluster_of(key) in clusters) if clusters else ():
        yield records.setting(key, "JobUniverse", state.job(key).value("JobUniverse"))
    yield from (records.deletion(key, "JobUniverse") for key in clusters)


def _renumbered(name: Name, value: Value, numbers: Mapping[int, int]) -> Value | None:
    if not (pattern := _WITH_A_NUMBER.get(name.lower())):
        return None

    def moved(found: re.Match[str]) -> str:
        start, end = (offset - found.start() for offset in found.span(1))
        return f"{found[0][:start]}{numbers.get(int(found[1]), found[1])}{found[0][end:]}"

    return Value(to_bytes(pattern.sub(moved, to_text(value))))


def renumbered_entry(entry: Entry, numbers: Mapping[int, int]) -> Entry:
    return entry.model_copy(update={"path": renumbered_path(entry.path, numbers)})


def renumbered_path(path: str, numbers: Mapping[int, int]) -> str:
    """Inside a spool. What a sandbox holds keeps its names."""
    group = layout.group_of(path)
    return layout.renumbered(group, numbers) + path.removeprefix(group)


def renumbered_missing(one: Missing, numbers: Mapping[int, int]) -> Missing:
    return Missing.at(renumbered_path(one.entry_path, numbers), one.reason)


def renumbered_content(entry: Entry, content: Iterable[bytes], numbers: Mapping[int, int]) -> Iterator[bytes]:
    """A factory's digest names its items."""
    if is_digest(entry):
        yield to_bytes(layout.renumbered(to_text(b"".join(content)), numbers))
    else:
        yield from content


def renumbered_outcomes(outcomes: Outcomes, numbers: Mapping[int, int]) -> Outcomes:
    """Lost jobs keep their ids, since they never had any at the destination."""

    def some(jobs: Iterable[Key]) -> set[Key]:
        return set(keys.all_renumbered(jobs, numbers))

    def each(by_key: Mapping[Key, Item]) -> dict[Key, Item]:
        return dict(zip(keys.all_renumbered(by_key, numbers), by_key.values(), strict=True))

    lacks = outcomes.lacks
    return replace(
        outcomes,
        held=each(outcomes.held),
        ends=each(outcomes.ends),
        unseen_starts=each(outcomes.unseen_starts),
        may_have_a_process=some(outcomes.may_have_a_process),
        held_unless_reconnected=some(outcomes.held_unless_reconnected),
        recovering=some(outcomes.recovering),
        restarted=some(outcomes.restarted),
        reconnecting=each(outcomes.reconnecting),
        renewed=some(outcomes.renewed),
        paused=each(outcomes.paused),
        lacks=Lacks([renumbered_missing(one, numbers) for one in lacks.files], each(lacks.held), each(lacks.paused)),
        rerun=some(outcomes.rerun),
        unverified=some(outcomes.unverified),
    )
