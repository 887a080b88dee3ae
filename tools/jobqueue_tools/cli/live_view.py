"""``watch`` on a terminal: the totals, above the latest events."""

from collections import Counter, deque

from rich.live import Live
from rich.text import Text

from jobqueue.model.ad import Ad
from jobqueue.model.totals import COUNT_KEY_ATTRIBUTES, CountKey, totals_from_counts
from jobqueue.text import printable
from jobqueue_replay.events.event import Event, sides
from jobqueue_tools.cli.output import headline


class LiveView:
    def __init__(self, name: str) -> None:
        self._name = printable(name)
        self._counts: Counter[CountKey] = Counter()
        self._latest: deque[str] = deque(maxlen=200)
        self._live = Live(auto_refresh=False, screen=True)
        self._live.start()

    def take(self, event: Event, line: str | None) -> None:
        for job, step in zip(sides(event), (-1, 1), strict=True):
            if job:
                self._counts[_count_key(job)] += step
        if line:
            self._latest.append(line)

    def draw(self) -> None:
        self._counts = +self._counts
        totals = totals_from_counts(self._counts, [])
        text = Text(f"Watching {self._name} (Ctrl-C to stop)\n", no_wrap=True, overflow="ellipsis")
        jobs = totals.jobs
        text.append(headline(jobs.running, jobs.idle, jobs.held, totals.local.running, totals.flocked), "bold")
        text.append("\n\n" + "\n".join(list(self._latest)[-max(self._live.console.height - 3, 1) :]))
        self._live.update(text, refresh=True)

    def close(self) -> None:
        self._live.stop()


def _count_key(job: Ad) -> CountKey:
    return CountKey.of(tuple(map(job.value, COUNT_KEY_ATTRIBUTES)))
