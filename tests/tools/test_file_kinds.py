"""Each kind of file of jobs is read rightly, or refused by its name. None counts as no jobs."""

import codecs
import gzip
import re

import pytest

from jobqueue import Store
from tests.support.cli import document, refusal, run
from tests.support.spools import ROTATED, SAMPLES, stopped_copy, submit

HISTORY = (ROTATED / "history").read_bytes()
ADS = re.findall(rb"(?s)(.*?\n)\*\*\* [^\n]*\n", HISTORY)
FINISHED = ["3.0", "3.1", "3.2", "3.3", "3.4", "3.5", "4.1", "5.0"]
USAGE = "".join(
    f"\t\tUsr 0 00:00:02, Sys 0 00:00:01  -  {run} {side} Usage\n"
    for run in ("Run", "Total")
    for side in ("Remote", "Local")
)
EVENTS = f"""000 (007.000.000) 2026-03-01 10:00:00 Job submitted from host: <127.0.0.1:9618>
...
000 (007.001.000) 2026-03-01 10:00:00 Job submitted from host: <127.0.0.1:9618>
...
001 (007.000.000) 2026-03-01 10:01:00 Job executing on host: <127.0.0.1:9620>
...
005 (007.000.000) 2026-03-01 10:03:00 Job terminated.
\t(1) Normal termination (return value 3)
{USAGE}...
""".encode()
SAVED = {
    "as it is": lambda text: text,
    "Windows": lambda text: text.replace(b"\n", b"\r\n"),
    "a byte order mark": lambda text: codecs.BOM_UTF8 + text,
    "no last newline": lambda text: text.rstrip(),
    "blanks at the ends": lambda text: text.replace(b"\n", b" \n"),
    "gzip": gzip.compress,
}
as_saved = pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)


def with_banner(banner):
    return b"".join(ad + banner + b"\n" for ad in ADS)


def printed(flag):
    return run("history", ROTATED, flag).stdout.encode()


OF_FINISHED_JOBS = {
    "history": lambda: HISTORY,
    "bare banners": lambda: with_banner(b"***"),
    "banners of words": lambda: with_banner(b"*** the end of a job ***"),
    "no banners": lambda: b"\n".join(ADS),
    **{flag: lambda flag=flag: printed(flag) for flag in ("-long", "-json", "-jsonl", "-xml")},
}


def written(tmp_path, content):
    (file := tmp_path / "file").write_bytes(content)
    return file


def ids_in(source, *flags):
    return sorted(run("history", source, *flags, "-af:j", "JobStatus").stdout.split()[::2])


@as_saved
@pytest.mark.parametrize("content", OF_FINISHED_JOBS.values(), ids=OF_FINISHED_JOBS)
def test_finished_jobs_in_any_form(tmp_path, content, saved):
    file = written(tmp_path, saved(content()))
    assert ids_in(file) == FINISHED
    assert document("accounting", file) == document("accounting", ROTATED)
    assert document("stats", file) == document("stats", ROTATED / "history")
    assert "is a history file" in refusal("status", file)["message"]


@as_saved
def test_a_folder_of_a_file_for_each_job(tmp_path, saved):
    for ad in ADS:
        cluster, proc = (re.search(rb"(?m)^%s = (\d+)" % name, ad)[1].decode() for name in (b"ClusterId", b"ProcId"))
        (tmp_path / f"history.{cluster}.{proc}").write_bytes(saved(ad))
    assert (ids_in(tmp_path), ids_in(tmp_path / "history.4.1")) == (FINISHED, ["4.1"])
    assert document("accounting", tmp_path) == document("accounting", ROTATED)
    assert "is a history file" in refusal("q", tmp_path)["message"]


@pytest.mark.slow
@as_saved
def test_a_job_event_log(tmp_path, saved):
    file = written(tmp_path, saved(EVENTS))
    words = ["-af:j", "JobStatus", "ExitCode", "RemoteWallClockTime", "RemoteUserCpu"]
    assert run("history", "-userlog", file, *words).stdout == "7.0 4 3 120.0 2.0\n7.1 1 undefined 0.0 0.0\n"
    for command in ("q", "status", "stats", "accounting", "shutdown-check", "check"):
        assert "is a job event log" in refusal(command, file)["message"], command


def test_a_file_of_runs(tmp_path):
    file = written(tmp_path, re.sub(rb"\*\*\* Offset = \d+ ", b"*** EPOCH ", HISTORY))
    assert ids_in(file, "-epochs") == FINISHED
    for command in ("q", "accounting", "shutdown-check"):
        assert "is a file of jobs' runs" in refusal(command, file)["message"], command


def test_a_dump_of_a_queue_is_no_history():
    for command in ("history", "accounting"):
        assert "is a file of job ads" in refusal(command, SAMPLES / "busy-25/expected/condor_q.long")["message"]


def test_a_dump_of_finished_jobs_that_may_be_cut(tmp_path):
    file = written(tmp_path, printed("-long")[:-300].rpartition(b"\n")[0])
    for command in ("history", "accounting", "stats"):
        assert "cut short" in run(command, file, code=None).stderr


def test_a_dump_of_runs(tmp_path):
    file = written(tmp_path, re.sub(rb"(?m)^JobStatus = \d", b"JobStatus = 2", printed("-long")) * 2)
    assert ids_in(file, "-epochs") == sorted(FINISHED * 2)


def test_a_dump_in_the_new_syntax(tmp_path):
    ads = ",\n".join(f'[ ClusterId = 1; ProcId = {proc}; JobStatus = 1; Owner = "a" ]' for proc in range(2))
    assert run("q", written(tmp_path, f"{{\n{ads}\n}}\n".encode()), "-af:j", "Owner").stdout == "1.0 a\n1.1 a\n"


@pytest.mark.parametrize("command", ["q", "status", "stats", "history", "accounting"])
@pytest.mark.parametrize(
    "content",
    [
        b"Dear colleague,\nthe queue is attached.\n",
        (SAMPLES / "busy-25/expected/condor_q.txt").read_bytes(),
        HISTORY.decode().encode("utf-16"),
        EVENTS.decode().encode("utf-16"),
        b'Owner = "a"\nJobStatus = 4\n',
        b"many words\n" * 50_000,
        b"03/01/26 10:00:00 ******\n" + b"*** a schedd starts\n03/01/26 10:00:00 Using config\n",
        b'Name = "ap1"\nMyType = "Scheduler"\n*** Name="ap1" CurrentTime=5\n',
        EVENTS + b'{\n"EventTypeNumber": 0, "Cluster": 8, "Proc": 0\n}\n',
    ],
    ids=[
        "a letter",
        "a table",
        "history in UTF-16",
        "events in UTF-16",
        "no ids",
        "a long text",
        "SchedLog",
        "a daemon's history",
        "events in two formats",
    ],
)
def test_what_holds_no_job_is_refused(tmp_path, command, content):
    assert refusal(command, written(tmp_path, content))["message"]


def test_a_store_keeps_a_history_with_bare_banners(tmp_path):
    spool = stopped_copy(ROTATED, tmp_path / "spool")
    (spool / "history").write_bytes(with_banner(b"***"))
    with Store.open(spool) as store:
        job = submit(store)
        with store.transaction() as tx:
            tx.remove(job)
    assert set(ids_in(spool)) == {*FINISHED, str(job)}
