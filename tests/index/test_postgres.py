"""What only a server has: verdicts and heartbeats, writers that meet, rights, and time."""

import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobqueue.spool import fence
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.postgres import PASSWORD, execute, postgres_server
from tests.support.processes import eventually, free_port
from tests.support.spools import BUSY, JOB, append, changing, transaction

pytestmark = pytest.mark.slow


def member(url, *flags):
    (found,) = document("fleet", url, *flags)["sources"]
    return found


def verdict(url):
    """The command's, if the view agrees."""
    ours, ((in_view,),) = member(url)["verdict"], execute(url, "select verdict from access_points")
    return ours if ours == in_view else None


def test_the_verdict_follows_the_jobs_and_the_log(clean, fleet):
    def is_as_the_spool_has_it():
        for flags in ([], ["--downtime", "10m"], ["--downtime", "2h"]):
            ours, theirs = member(fleet.where, *flags), member(clean, *flags)
            if (ours["verdict"], ours["reason"]) != (theirs["verdict"], theirs["reason"]):
                return False
        return verdict(fleet.where)

    now = int(time.time())
    steps = [
        (["1.0 JobStatus 2", "1.0 JobLeaseDuration 2400", f"1.0 LastJobLeaseRenewal {now}"], "unsafe"),
        (["1.0 JobStatus 1", f"2.0 DeferralTime {now + 3600}"], "unsafe"),
        (["2.0 DeferralTime 1", "3.0 JobUniverse 9", "3.0 JobStatus 2"], "safe"),
        (["1.1 JobUniverse 12", "1.1 JobStatus 2"], "unsafe"),
        (["1.1 JobStatus 5"], "safe"),
    ]
    with fleet.following(clean):
        eventually(lambda: is_as_the_spool_has_it() == "safe")
        for lines, expected in steps:
            append(clean, transaction(*(f"103 {line}" for line in lines)))
            eventually(lambda expected=expected: is_as_the_spool_has_it() == expected)
        append(clean, transaction("104 01.-1 Owner", "104 01.-1 User"))  # a schedd would drop these jobs
        run("compact", clean)
        eventually(lambda: is_as_the_spool_has_it() == "unsafe")
        append(clean, b"junk\n" + transaction("103 1.0 A 1"))
        eventually(lambda: "is damaged" in member(fleet.where)["reason"])
        assert verdict(fleet.where) == "unknown"


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
def test_an_access_point_whose_follower_is_quiet_is_stale_and_never_safe(clean, fleet, sent):
    with fleet.following(clean) as follower:
        eventually(lambda: verdict(fleet.where) == "safe")
        follower.send_signal(sent)
        eventually(lambda: member(fleet.where)["stale"])
        found = member(fleet.where)
        assert (verdict(fleet.where), found["totals"]["idle"]) == ("unknown", 6)
        assert found["heartbeat_age_s"] >= (10 if sent == signal.SIGSTOP else 0)
        assert run("fleet", fleet.where).stdout.splitlines()[1].endswith(" stale")
        for command in (["q"], ["history"], ["status"], ["sql", "select 1"]):
            assert "stale" in run(command[0], fleet.where, *command[1:]).stderr


def test_nothing_is_safe_without_a_follower_or_from_a_backup(clean, fleet, tmp_path):
    fleet.update(clean)
    assert (verdict(fleet.where), "nothing follows" in member(fleet.where)["reason"]) == ("unknown", True)
    run("backup", clean, tmp_path / "repository")
    with fleet.following(tmp_path / "repository"):
        assert (verdict(fleet.where), "record of the past" in member(fleet.where)["reason"]) == ("unknown", True)


def test_one_writer_for_each_access_point(clean, fleet):
    with fleet.following(clean):
        assert refusal("index", clean, fleet.where, "--name", "ap1")["code"] == "in-use"
        run("index", BUSY, fleet.where, "--name", "ap2")


def test_many_first_loads_at_once(url):
    def load(number):
        return subprocess.run([cli.JOBQUEUE, "index", BUSY, url, "--name", f"ap{number}"], capture_output=True)

    with ThreadPoolExecutor(5) as threads:
        assert [done.stderr for done in threads.map(load, range(5)) if done.returncode] == []
    assert document("status", url)["jobs"]["total"] == 150
    execute(url, "call forget_access_point('ap3')")
    assert document("status", url)["jobs"]["total"] == 120
    assert execute(url, "select count(distinct schedd) from events") == [(4,)]


@pytest.mark.parametrize("compactions", [0, 3], ids=["level", "behind"])
def test_a_restored_spool_goes_on_under_the_name_and_the_old_one_cannot_come_back(clean, fleet, tmp_path, compactions):
    run("backup", clean, tmp_path / "repository")
    with fleet.following(clean) as old:
        for _ in range(compactions):
            run("compact", clean)
        run("hold", clean, "1.0")
        eventually(lambda: "held" in fleet.words())
        run("restore", tmp_path / "repository", new := tmp_path / "new", "--keep-source")
        fence.lift(new / "spool_version")  # as if the old host had been out of reach
        with fleet.following(new):
            assert old.wait() == 3
            assert "another copy" in old.stderr.read()
    assert fleet.words()[:9] == ["submitted"] * 6 + ["held", "gap", "released"]
    fleet.require_answers_of(new)
    for _ in range(5):
        run("compact", clean)
    assert refusal("index", clean, fleet.where, "--name", "ap1")["code"] == "superseded"
    with fleet.following(new) as ousted:
        fleet.update(clean, "--supersede")
        assert ousted.wait() == 3
    assert fleet.words()[9:] == ["gap", "held"]
    fleet.require_answers_of(clean)


@pytest.mark.parametrize("flags", [[], ["--keep-source"]])
def test_a_trial_restore_does_not_take_the_name(clean, fleet, tmp_path, flags):
    run("backup", clean, tmp_path / "repository")
    fleet.update(clean)
    run("restore", tmp_path / "repository", tmp_path / "trial", *flags, code=None)
    assert refusal("index", tmp_path / "trial", fleet.where, "--name", "ap1")["code"] == "fenced"
    fleet.update(clean)


def test_an_unfenced_trial_restore_does_not_oust_the_follower_of_a_running_schedd(clean, fleet, tmp_path):
    run("backup", clean, tmp_path / "repository")
    run("restore", tmp_path / "repository", tmp_path / "trial", "--keep-source")
    fence.lift(tmp_path / "trial/spool_version")
    (clean / ".schedd_address").touch()
    with fleet.following(clean) as follower:
        assert str(clean) in refusal("index", tmp_path / "trial", fleet.where, "--name", "ap1")["message"]
        eventually(lambda: verdict(fleet.where) == "safe")
        assert "until an idle job starts" in member(fleet.where)["warnings"][0]
        assert follower.poll() is None


@pytest.mark.parametrize("compacts", [False, True])
def test_a_backup_that_is_behind_takes_nothing_away(clean, fleet, tmp_path, compacts):
    run("backup", clean, tmp_path / "repository")
    run("rm", clean, "1.0")
    if compacts:
        run("compact", clean)
    fleet.update(clean)
    told = fleet.words()
    assert refusal("index", tmp_path / "repository", fleet.where, "--name", "ap1")["code"] == "behind-index"
    fleet.update(tmp_path / "repository", "--supersede")
    assert fleet.words() == [*told, "gap", "present"]


def test_an_access_point_that_is_forgotten_under_its_follower_comes_back_whole(busy, fleet):
    with fleet.following(busy):
        finished = fleet.rows("select id from finished_jobs order by 1")
        execute(fleet.where, "call forget_access_point('ap1')")
        eventually(lambda: execute(fleet.where, "select 1 from access_points"))
        assert fleet.rows("select id from finished_jobs order by 1") == finished != []


def test_a_standbys_follower_waits_for_the_promotion(clean, fleet, tmp_path):
    repository, standby = tmp_path / "repository", tmp_path / "standby"
    run("backup", clean, repository)
    run("standby", repository, standby, "--once")
    command = ("index", standby, fleet.where, "--name", "ap1", "--follow")
    with fleet.following(clean), cli.running(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as waiting:
        assert b"is fenced" in waiting.stderr.readline()
        run("hold", clean, "1.0")
        eventually(lambda: "held" in fleet.words())
        run("fence", clean)
        eventually(lambda: member(fleet.where)["stale"])
        run("backup", clean, repository)
        run("promote", standby)
        assert b" holds 6 jobs" in waiting.stdout.readline()
        eventually(lambda: verdict(fleet.where) == "safe")
    assert [word for word in fleet.words() if word != "gap"] == ["submitted"] * 6 + ["held"]
    run("backup", standby, repository)
    assert [one["event"] for one in cli.events("log", repository, "1.0")] == ["submitted", "held", "gap"]


def test_a_follower_goes_on_through_a_crash_of_the_server(clean):
    with postgres_server() as server:
        url = server.new_database()
        with cli.running("index", clean, url, "--name", "ap1", "--follow", stdout=-1, stderr=-1) as follower:
            follower.stdout.readline()
            server.stop()
            run("hold", clean, "1.0")
            assert b"Trying again" in follower.stderr.readline()
            assert document("fleet", url, BUSY, code=3)["totals"]["total"] == 30
            server.start()
            eventually(lambda: verdict(url) == "safe")
            assert execute(url, "select job from events where event = 'held'") == [("1.0",)]


def test_old_weeks_are_dropped_and_do_not_come_back(tmp_path, fleet):
    spool, now = tmp_path / "spool", time.time()
    for days in (400, 30, 0):
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(time, "time", lambda days=days: now - days * 86400)
            with changing(spool) as tx:
                tx.remove(*tx.submit(JOB))
    fleet.update(spool)
    assert fleet.rows("select count(distinct tableoid) from finished_jobs") == [[3]]
    for flags in (["--keep-for", "90d"], ["--rebuild"]):
        fleet.update(spool, *flags)
        assert [ad["ClusterId"] for ad in document("history", fleet.where)] == [3, 2]
    fleet.update(spool, "--rebuild", "--keep-for", "forever")
    assert len(document("history", fleet.where)) == 3


@pytest.mark.parametrize(
    "query",
    [
        "delete from jobs",
        "with gone as (delete from jobs returning 1) select * from gone",
        "select 1; commit; delete from jobs",
        "/* select */ copy jobs to '{}'",
        "explain analyze delete from jobs",
        "select 1 into other",
        "select nextval('events_id_seq')",
        "call forget_access_point('ap1')",
    ],
)
def test_sql_only_reads(clean, fleet, postgres, query):
    fleet.update(clean)
    before, as_admin = fleet.rows("select * from jobs"), fleet.where.replace("jobqueue_writer", "admin")
    assert run("sql", as_admin, query.format(postgres.home / "out"), code=None).exit_code in (2, 3)
    assert (fleet.rows("select * from jobs"), (postgres.home / "out").exists()) == (before, False)


def test_sql_takes_what_people_write(clean, fleet):
    fleet.update(clean)
    query = " -- all\n(select '100%' a, 'infinity'::timestamptz b, '[1]'::jsonb c, array[1.5] d, 'x'::bytea e);"
    assert fleet.rows(query) == [["100%", "infinity", [1], [1.5], "x"]]
    assert "does not exist" in run("sql", fleet.where, "select * from nope", code=2).stderr


@pytest.mark.parametrize("command", ["q", "history", "status", "fleet", "sql", "index"])
def test_each_obstacle_is_a_clear_exit_3(clean, url, command):
    def code(url):
        words = {"sql": [url, "select 1"], "index": [clean, url, "--name", "ap1"]}.get(command, [url])
        found = document(command, *words, code=3)
        return (found["sources"][0] if command == "fleet" else found)["error"]["code"]

    assert code(f"postgresql://127.0.0.1:{free_port()}/jobs") == "server-away"
    stranger = url.replace("jobqueue_writer", "stranger")
    assert code(stranger) == ("permission-denied" if command == "index" else "missing-index")
    run("index", clean, url, "--name", "ap1")
    assert code(url.replace("writer", "reader") if command == "index" else stranger) == "permission-denied"
    execute(url, "update _jobqueue set version = 2")
    assert code(url) == "newer-format"


def test_a_database_with_other_tables_or_another_encoding(clean, url, postgres):
    postgres.run(url.rpartition("/")[2], "create table jobs (mine int)")
    assert refusal("index", clean, url, "--name", "ap1")["code"] == "not-an-index"
    latin, plain = (
        postgres.new_database(f"encoding {name} locale 'C' template template0") for name in ("LATIN1", "SQL_ASCII")
    )
    assert "UTF8" in refusal("index", clean, latin, "--name", "ap1")["message"]
    append(clean, transaction('103 1.0 Owner "é😀\u2028"'))
    run("index", clean, plain, "--name", "ap1")
    assert document("q", plain, "--name", "ap1") == document("q", clean)


def test_passwords_come_from_the_usual_places(clean, fleet, tmp_path, monkeypatch):
    fleet.update(clean)
    guarded = fleet.where.replace("jobqueue_writer", "guarded")
    assert "password" in refusal("status", guarded)["message"]
    (tmp_path / "pgpass").write_text(f"*:*:*:guarded:{PASSWORD}\n")
    (tmp_path / "pgpass").chmod(0o600)
    for name, value in (("PGPASSFILE", str(tmp_path / "pgpass")), ("PGPASSWORD", PASSWORD)):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            run("status", guarded)


@pytest.mark.parametrize("password", [PASSWORD, "wrong-horse", "a@horse", "horse/a", "horse%", "a horse"])
def test_no_message_has_a_password(clean, fleet, password):
    fleet.update(clean)
    guarded = fleet.where.replace("jobqueue_writer", "guarded")
    for url in (
        guarded.replace("@", f":{password}@"),
        f"{guarded}?password={password}",
        guarded.replace(":", "+psycopg:", 1).replace("@", ":horse@"),
        f"host=127.0.0.1 password='{password}'",
    ):
        for words in (
            *([command, url] for command in ("q", "status", "history", "fleet", "log", "check", "shutdown-check")),
            ["fleet", url, "--json"],
            ["sql", url, "select nope"],
            ["index", clean, url, "--name", "ap1"],
            ["q", clean, "--index", url],
        ):
            done = run(*words, code=None)
            assert "horse" not in done.stdout + done.stderr, words
