"""Users' event logs as evidence: in each format, torn, and on a server that does not answer."""

import getpass
import json
import os
import threading
import time

import pytest

from jobqueue_tools.users_files import event_logs, looking
from jobqueue_tools.users_files.events import append_ends
from tests.support.access_point import event

ME = getpass.getuser()
NUMBERS = {"submit": 0, "execute": 1, "terminate": 5, "transfer": 40}


def as_json(name, cluster):
    when = time.strftime("%Y-%m-%dT%H:%M:%S")
    return (
        json.dumps({"Cluster": cluster, "EventTime": when, "EventTypeNumber": NUMBERS[name], "Proc": 0}, indent=2)
        + "\n"
    )


def as_xml(name, cluster):
    fields = json.loads(as_json(name, cluster))
    tags = {key: "s" if isinstance(value, str) else "i" for key, value in fields.items()}
    return (
        "<c>\n"
        + "".join(f'    <a n="{key}"><{tag}>{fields[key]}</{tag}></a>\n' for key, tag in tags.items())
        + "</c>\n"
    )


FORMATS = pytest.mark.parametrize("written", [event, as_json, as_xml], ids=["text", "json", "xml"])


def read(path):
    return event_logs.read_event_logs({str(path): ME})[str(path)]


@FORMATS
@pytest.mark.parametrize("chunk", [7, 1 << 20])
def test_a_whole_log(tmp_path, monkeypatch, written, chunk):
    monkeypatch.setattr(event_logs, "_CHUNK_BYTES", chunk)
    told = [("submit", 1), ("submit", 2), ("execute", 1), ("execute", 2), ("terminate", 1)]
    (path := tmp_path / "log").write_text("".join(written(*one) for one in told))
    log = read(path)
    assert (log.is_whole, [(seen.last, seen.starts) for seen in log.jobs.values()]) == (
        True,
        [("terminated", 1), ("started", 1)],
    )


@FORMATS
def test_a_transfer_of_files_counts_until_the_next_start_or_end(tmp_path, written):
    path, told, moved = tmp_path / "log", ["submit", "transfer", "execute", "transfer", "terminate"], []
    for count in range(1, len(told) + 1):
        path.write_text("".join(written(name, 1) for name in told[:count]))
        moved.append(read(path).jobs[b"1.0"].has_moved_files)
    assert moved == [False, True, False, True, False]


@FORMATS
def test_a_torn_event_hides_no_later_one_and_the_log_proves_nothing(tmp_path, written):
    torn = written("execute", 1)
    for length in range(1, len(torn) - 1):
        (path := tmp_path / "log").write_text(written("submit", 1) + torn[:length] + written("terminate", 1))
        assert (read(path).is_whole, read(path).jobs[b"1.0"].has_ended) == (False, True), length


@FORMATS
@pytest.mark.parametrize("exit_code", [0, 7, -9, None])
def test_an_end_is_written_in_the_logs_own_format(tmp_path, written, exit_code):
    (path := tmp_path / "log").write_text(written("submit", 1))
    append_ends(str(path), ME, read(path).format, {b"1.0": exit_code})
    seen = read(path).jobs[b"1.0"]
    assert read(path).is_whole
    assert seen.last == "aborted" if exit_code is None else (seen.last, seen.exit_code) == ("terminated", exit_code)


def test_a_dead_server_is_given_up_and_costs_no_other_its_evidence(tmp_path, monkeypatch):
    monkeypatch.setattr(looking, "STALL_SECONDS", 0.2)
    monkeypatch.setattr(looking, "_served_with", lambda path: os.path.dirname(path) + "/")
    is_back, asked = threading.Event(), []

    def look(path, _):
        if path.startswith("/dead/"):
            asked.append(path)
            is_back.wait()
        return path

    dead, alive = ([f"/{server}/{number}" for number in range(500)] for server in ("dead", "alive"))
    try:
        assert sorted(looking.look_at(dict.fromkeys([*dead, *alive], ME), look)) == sorted(alive)
        assert len(asked) < 50
    finally:
        is_back.set()
