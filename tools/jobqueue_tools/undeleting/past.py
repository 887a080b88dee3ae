"""The last known form of every cluster and job, from every generation that there is, and from ``history``."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from jobqueue.classad import values
from jobqueue.classad.types import Name, Value
from jobqueue.errors import InvalidValueError
from jobqueue.log import keys, records
from jobqueue.log.keys import Key
from jobqueue.log.records import Records
from jobqueue.model import codes
from jobqueue.model.ad import Ad
from jobqueue.model.state import State
from jobqueue.spool.history_file import ads_in, departures
from jobqueue.spool.layout import Spool
from jobqueue.text import to_text
from jobqueue_replay.salvage.deleted_ads import DeletedAds
from jobqueue_replay.sources.generations import Generation
from jobqueue_replay.sources.source import Source

_OF_A_CLUSTER = (
    "ClusterId",
    "Owner",
    "User",
    "QDate",
    "JobUniverse",
    "Cmd",
    "JobSetName",
    "ProjectName",
    "DAGManJobId",
)
# A record of the history has its cluster's attributes too.
_NOT_OF_A_JOB = re.compile(r"(?i)JobMaterialize(?!Date).*|JobSetId|MyType|TargetType|ServerTime")


@dataclass
class Past:
    state: State = field(default_factory=State)
    reused: set[int] = field(default_factory=set)  # numbers that two clusters have had; the state has the later one
    seen_leaving: set[Key] = field(default_factory=set)  # of the others, the last form may be an old one
    warnings: list[str] = field(default_factory=list)


def last_forms(sources: list[Source]) -> Past:
    def is_wanted(key: Key) -> bool:
        return keys.cluster_number(key) > 0 and not keys.is_job_set(key)

    past = Past()
    # A schedd that stops reading at damage keeps the part of an ad that came before it.
    may_be_cut: set[Key] = set()
    for generation in _oldest_first(sources):
        read = DeletedAds(generation.log, is_wanted).read()
        ads = list(filter(None, map(read.last_known, [*read.deleted, *filter(is_wanted, read.state.all_keys())])))
        others = (ad for ad in ads if keys.is_cluster(ad.key) and is_another_cluster(past.state.ad(ad.key), ad))
        if reused := keys.cluster_numbers(ad.key for ad in others):
            past.reused |= reused
            past.state = past.state.only(key for key in past.state.all_keys() if keys.cluster_number(key) not in reused)
        for ad in ads:
            older = past.state.ad(ad.key) if ad.key in may_be_cut else None
            past.state.apply(records.joined([records.destroy(ad.key), ad.as_records(), completing(ad, older)]))
        past.seen_leaving -= {ad.key for ad in ads}
        past.seen_leaving |= {key for key in read.deleted if key not in read.state}
        if read.damage or read.editor_marks:
            may_be_cut.update(ad.key for ad in ads)
        if read.damage or generation.fault:
            past.warnings.append(f"{generation.log.name} is damaged; look at each job before you release it")
    return past


def complete_from_history(past: Past, today: State, spool: Spool) -> None:
    """Where the log no longer has a job, or the record of its leaving."""
    ended = {gone.key: gone for gone in departures(spool) if gone.key not in today}
    unknown = {key for key, gone in ended.items() if gone.status == codes.REMOVED and key not in past.state}
    for key, gone in ended.items():
        job = past.state.job(key) if key in past.state else None
        if job and job.status not in codes.FINISHED and gone.global_id in (None, job.raw("GlobalJobId")):
            unknown.add(key)
    for key, lines in dict(ads_in(spool, unknown.__contains__) if unknown else ()).items():
        if not (attributes := _attributes_in(lines)):
            past.warnings.append(f"the record of job {key.decode()} in the history file is damaged")
            continue
        cluster, shared = keys.cluster_of(key), {name: attributes[name] for name in _OF_A_CLUSTER if name in attributes}
        if cluster not in past.state:
            past.state.apply(records.joined([records.create(cluster), records.changes(cluster, shared)]))
        elif past.state.value(cluster, "QDate") not in (None, shared.get("QDate")):
            continue  # it is of an earlier cluster with this number
        own = {name: value for name, value in attributes.items() if not _NOT_OF_A_JOB.fullmatch(name)}
        inherited = past.state.ad(cluster)
        own = {name: value for name, value in own.items() if not inherited or inherited.raw(name) != value}
        past.state.apply(
            records.joined([records.NOTHING if key in past.state else records.create(key), records.changes(key, own)])
        )


def _attributes_in(lines: list[bytes]) -> dict[Name, Value] | None:
    """They are spelled as in the log. None if a schedd would not load one."""
    attributes = {}
    for name, _, value in (line.rstrip(b"\r\n").partition(b" = ") for line in lines):
        try:
            records.read_line(records.setting(keys.HEADER, values.checked_name(to_text(name)), Value(value)))
        except (records.BadLineError, InvalidValueError):
            return None
        attributes[to_text(name)] = Value(value)
    return attributes if attributes.keys() >= {"ClusterId", "ProcId", "Owner", "JobStatus"} else None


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
    return records.NOTHING if whole is None else records.changes(part.key, part.lacking_of(whole))
