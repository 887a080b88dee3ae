"""The last known form of some clusters and their jobs, from every generation that there is."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue_replay.salvage.deleted_ads import DeletedAds
from jobqueue_replay.sources.generations import Generation
from jobqueue_replay.sources.source import Source


@dataclass
class Past:
    state: State = field(default_factory=State)
    reused: set[int] = field(default_factory=set)  # numbers that two clusters have had; the state has the later one
    warnings: list[str] = field(default_factory=list)


def last_forms(sources: list[Source], clusters: set[int]) -> Past:
    def is_wanted(key: Key) -> bool:
        return keys.cluster_number(key) in clusters

    past = Past()
    # A schedd that stops reading at damage keeps the part of an ad that came before it.
    may_be_cut: set[Key] = set()
    for generation in _oldest_first(sources):
        read = DeletedAds(generation.log, is_wanted).read()
        ads = list(filter(None, map(read.last_known, [*read.deleted, *filter(is_wanted, read.state.all_keys())])))
        for cluster in (ad for ad in ads if keys.is_cluster(ad.key)):
            if is_another_cluster(past.state.ad(cluster.key), cluster):
                number = keys.cluster_number(cluster.key)
                past.reused.add(number)
                past.state = past.state.only(key for key in past.state.all_keys() if keys.cluster_number(key) != number)
        for ad in ads:
            older = past.state.ad(ad.key) if ad.key in may_be_cut else None
            past.state.apply(records.joined([records.destroy(ad.key), ad.as_records(), completing(ad, older)]))
        if read.damage or read.editor_marks:
            may_be_cut.update(ad.key for ad in ads)
        if read.damage or generation.fault:
            past.warnings.append(f"{generation.log.name} is damaged; look at each job before you release it")
    return past


def _oldest_first(sources: list[Source]) -> Iterator[Generation]:
    for number in sorted({number for source in sources for number in source.numbers()}):
        copies = [source.generation(number) for source in sources if number in source.numbers()]
        yield from sorted(copies, key=lambda copy: (not copy.log.unpacked, copy.log.size))


def is_another_cluster(one: Ad | None, other: Ad | None) -> bool:
    """An ad that was cut before its QDate is no other cluster's."""
    dates = [ad.raw("QDate") if ad else None for ad in (one, other)]
    return None not in dates and dates[0] != dates[1]


def completing(part: Ad, whole: Ad | None) -> Records:
    """The records that give an ad what it lacks of an earlier form of itself."""
    if whole is None:
        return records.NOTHING
    settled = part.attributes(with_secrets=True).keys() | part.deleted_names()
    lacking = (pair for lower, pair in whole.attributes(with_secrets=True).items() if lower not in settled)
    return records.changes(part.key, dict(lacking))
