import random
import re
from html.parser import HTMLParser

import pytest

from tests.support.cli import document, run
from tests.support.spools import BUSY, CLEAN, SAMPLES, append, case_log, spool_with, transaction

START = 1_790_000_000


def pool_history(directory, seconds_on):
    """Forty hosts that run jobs back to back for six hours."""
    chance, commits = random.Random(1), []
    for host in range(40):
        now = START
        while now < START + 6 * 3600 and len(commits) < 4000:
            key, end = f"1.{len(commits) + 2}", now + seconds_on(host, now - START, chance)
            started = [
                "JobStatus 2",
                f'RemoteHost "slot1_{host}@node{host}.example.org"',
                f"EnteredCurrentStatus {now}",
            ]
            commits.append(
                (now, transaction(f"101 {key} Job Machine") + transaction(*(f"103 {key} {one}" for one in started)))
            )
            commits.append(
                (end, transaction(f"103 {key} JobStatus 4", f"103 {key} EnteredCurrentStatus {end}", f"102 {key}"))
            )
            now = end + 60
    return spool_with(directory, CLEAN + b"".join(commit for _, commit in sorted(commits)))


def usual(chance):
    """One job in five fails at once, wherever it runs."""
    return chance.randint(1, 20) if chance.random() < 0.2 else chance.randint(600, 3000)


@pytest.mark.parametrize(
    ("seconds_on", "flagged"),
    [
        (lambda host, elapsed, chance: usual(chance), []),
        (lambda host, elapsed, chance: 5 if host == 7 else usual(chance), ["node7.example.org"]),
        (lambda host, elapsed, chance: 5 if host == 7 and elapsed > 20_000 else usual(chance), ["node7.example.org"]),
        (lambda host, elapsed, chance: usual(chance) // 3 + 1 if host == 7 else usual(chance), []),
    ],
    ids=["none", "always", "lately", "merely-fast"],
)
def test_only_the_failing_host_is_a_black_hole(tmp_path, seconds_on, flagged):
    rows = document("stats", pool_history(tmp_path, seconds_on), "--by", "host", "--recent", "2h")["rows"]
    assert len(rows) == 40
    assert [row["host"] for row in rows if row["black_hole"]] == flagged
    assert ("BLACK HOLE" in run("stats", tmp_path, "--by", "host", "--recent", "2h").stdout) == bool(flagged)


def test_durations_overall_and_lately(tmp_path):
    spool = pool_history(tmp_path, lambda host, elapsed, chance: 10_000 if elapsed else 20_000)
    row = document("stats", spool, "--by", "host", "--recent", "1h")["rows"][0]
    assert row["overall"] == {"count": 2, "mean_s": 15_000, "min_s": 10_000, "max_s": 20_000}
    assert row["recent"] == {"count": 1, "mean_s": 10_000, "min_s": 10_000, "max_s": 10_000}


def test_by_owner_and_by_hold_reason():
    owners = {row["owner"]: row for row in document("stats", BUSY, "--by", "owner")["rows"]}
    assert owners["genomics"]["sandbox_bytes"] == sum(path.stat().st_size for path in BUSY.glob("15/*/*/*"))
    assert owners["physics1"]["jobs"]["total"] == 12
    first = document("stats", BUSY, "--by", "hold-reason")["rows"][0]
    assert first == {"reason": "submitted on hold at user's request", "code": 15, "jobs": 2, "owners": ["genomics"]}


def test_run_time_does_not_grow_in_a_copy_made_later(busy):
    seconds = {row["owner"]: row["run_time_s"] for row in document("stats", busy)["rows"]}
    assert 2 * 30 < seconds["genomics"] <= 2 * 56


def test_fleet(crashed, tmp_path):
    run("backup", crashed, tmp_path / "repo")
    sources = [BUSY, SAMPLES / "drained-25/spool", tmp_path / "repo"]
    assert [one["verdict"] for one in document("fleet", *sources)["sources"]] == ["unsafe", "safe", "unknown"]
    report = document("fleet", *sources, tmp_path / "nope", code=3)
    assert (report["totals"]["running"], report["unreadable"], report["sources"][3]["totals"]["idle"]) == (9, 1, None)
    assert re.search(r"nope( +-){6} +unknown", run("fleet", *sources, tmp_path / "nope", code=3).stdout)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_report_needs_nothing_else_and_text_stays_text(busy, tmp_path):
    nasty = "<script>alert(1)</script><img src=x>"
    append(
        busy, transaction(f'103 4.0 HoldReason "{nasty}"', f'103 4.0 Owner "{nasty}"', f'103 3.0 RemotePool "{nasty}"')
    )
    run("report", busy, tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert page.text.count(nasty) == 4
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}
    assert "unsafe" in page.text
    assert "ffffffff" not in page.text


def test_the_report_of_a_damaged_log_says_so(tmp_path):
    run("report", spool_with(tmp_path, case_log("bad-opcode")), tmp_path / "report.html")
    assert all(words in Page(tmp_path / "report.html").text for words in ("unknown", "would not start", "Line 35"))


def test_a_gap_in_the_history_is_never_silent(rotated, tmp_path):
    (rotated / "job_queue.log.3").unlink()
    assert "history is missing" in run("stats", rotated, "--by", "host").stderr
    assert " gap " in run("log", rotated, "--since", "2026-01-01").stdout
    run("report", rotated, tmp_path / "report.html")
    assert "history is missing" in (tmp_path / "report.html").read_text()
