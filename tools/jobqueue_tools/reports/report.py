"""``report``: the state of a queue as one HTML page that needs nothing else."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from importlib.resources import files
from pathlib import Path

import jinja2

from jobqueue import disk, second_core
from jobqueue.errors import DamagedLogError, RefusedError
from jobqueue.log.scanner import require_log
from jobqueue.model import codes
from jobqueue.model.factories import factories
from jobqueue.model.totals import count_by_key, totals_from_counts
from jobqueue.spool.layout import StrPath
from jobqueue.text import printable, size_in_words, some_of
from jobqueue_replay.events.event import OF_STATUS, sides
from jobqueue_replay.events.reader import EventStream
from jobqueue_replay.history_search.files import finished_in
from jobqueue_replay.history_search.query import Query
from jobqueue_replay.protected import Protection
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.repository import RepositorySource
from jobqueue_replay.sources.source import Source
from jobqueue_replay.times import format_duration
from jobqueue_tools.checking.check import check_start, check_the_rest
from jobqueue_tools.readiness.doctor import AccessPoint, access_points
from jobqueue_tools.reports.dags import dag_progress
from jobqueue_tools.reports.stats import finished_by_owner, hold_stats
from jobqueue_tools.reports.usage import Usage
from jobqueue_tools.shutdown.report import Outage
from jobqueue_tools.shutdown.verdict import verdict_on

_LINES = {"idle": (codes.IDLE,), "running": (codes.RUNNING, codes.TRANSFERRING), "held": (codes.HELD,)}
_WIDTH, _HEIGHT = 800, 200


@dataclass
class Chart:
    paths: dict[str, str]
    most: int
    first: str
    last: str
    estimated: bool


def write_report(
    source: StrPath, page: Path, log: Path | None, zone: tzinfo | None, downtime: float | None, *, dry_run: bool
) -> None:
    may_be_replaced = page.is_file() and (page.suffix.lower() in (".html", ".htm") or not page.stat().st_size)
    if page.exists() and not may_be_replaced:
        message = f"{page} exists and is no .html file, so it is not overwritten"
        raise RefusedError(message, code="destination-not-empty")
    with open_source(source, log) as opened:
        html = report_html(opened, zone, downtime)
    if not dry_run:
        with disk.write_errors(page):
            disk.publish(page, [html.encode()], disk.Access(0o644))


@second_core.keeping_helpers()
def report_html(source: Source, zone: tzinfo | None, downtime: float | None) -> str:
    require_log(source.current)
    gaps: list[str] = []
    chart = _chart(EventStream(source, zone, None, gaps, OF_STATUS, only_status=True))
    verdict = verdict_on(source, examined := check_start(source), Outage(downtime))
    check_the_rest(source, examined)
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=_shown,
    )
    environment.filters |= {"some_of": some_of, "format_duration": format_duration, "size": size_in_words}
    risks: dict[str, list[str]] = {}
    for risk in verdict.at_risk:
        risks.setdefault(risk.reason, []).append(risk.job)
    totals = totals_from_counts(count_by_key(examined.jobs), factories(examined.salvage.state))
    finished = finished_by_owner(finished_in(source, Query(forwards=True), gaps.append))
    usage = Usage(spool, examined) if (spool := source.live_spool) and not spool.copy_warning else None
    return environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        name=source.name,
        made=_clock(time.time()),
        written=_clock(source.current.modified),
        verdict=verdict,
        risks=risks,
        salvaged=bool(examined.salvage.damage),
        totals=totals,
        owners=sorted(totals.owners.items(), key=lambda pair: -pair[1].total),
        finished=sorted(finished.items(), key=lambda pair: -pair[1].total),
        dags=dag_progress(examined.jobs),
        disk=usage and usage.report("kind"),
        disk_by_owner=usage and [row for row in usage.report("owner").rows if row.bytes and row.name[0] != "("],
        holds=hold_stats(examined.jobs),
        check=examined.report,
        chart=chart,
        protection=_protection_of(source),
        gaps=gaps,
    )


def _protection_of(source: Source) -> AccessPoint | None:
    """The result is what its hosts have last published."""
    protection = Protection.of(spool) if (spool := source.live_spool) else None
    location = source.name if isinstance(source, RepositorySource) else protection and protection.repository
    return access_points([location])[0] if location else None


def _shown(value: object) -> object:
    """What the template's own macros give is markup already."""
    if hasattr(value, "__html__"):
        return value
    return f"{value:,}" if type(value) is int else printable(str(value).replace("\n", " "))


def _chart(events: EventStream) -> Chart | None:
    depth, samples, exact = Counter[int | None](), dict[int, list[int]](), False
    latest = 0

    def take_sample() -> None:
        if latest:
            samples[latest] = [sum(depth[status] for status in statuses) for statuses in _LINES.values()]

    with suppress(DamagedLogError):  # the findings tell of it
        for event in events:
            if (seconds := event.time) is not None and int(seconds) > latest:
                take_sample()
                latest, exact = int(seconds), exact or not event.estimated
            before, after = sides(event)
            depth[before.status if before else -1] -= 1
            depth[after.status if after else -1] += 1
    take_sample()
    if events.latest:  # the lines go on to the last commit
        latest = max(latest, int(events.latest.seconds))
        take_sample()
    if len(samples) < 2:
        return None
    first, most = min(samples), max(1, *map(max, samples.values()))
    columns = {round((moment - first) / (latest - first) * _WIDTH): depths for moment, depths in samples.items()}
    paths = {}
    for index, name in enumerate(_LINES):
        heights = {x: round(_HEIGHT - depths[index] / most * _HEIGHT, 1) for x, depths in columns.items()}
        paths[name] = f"M0 {heights[0]}" + "".join(f"H{x}V{y}" for x, y in heights.items())
    return Chart(paths, most, _clock(first), _clock(latest), not exact)


def _clock(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
