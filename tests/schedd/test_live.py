"""Reading beside a schedd that is at work."""

import json
import re

from tests.support import cli
from tests.support.cli import document, run
from tests.support.load import RESTLESS, STAYS_IDLE, generation, under_load
from tests.support.pool import INERT, WITH_SLOTS, without_addresses
from tests.support.processes import eventually
from tests.support.spools import BUSY, comparable, spool_with


def settled(pool):
    eventually(lambda: not pool.ads("-constraint", "JobStatus == 3"))
    # What the schedd commits without a sync reaches the file a little later.
    eventually(lambda: cli.ads(pool.spool).keys() == pool.ads().keys())
    return pool.ads()


def test_q_and_status_agree_through_changes_and_compactions(pool):
    pool.start(*RESTLESS)
    with under_load(pool):
        eventually(lambda: document("status", pool.spool)["position"]["generation"] >= 4)
    assert comparable(settled(pool)) == comparable(cli.ads(pool.spool))
    counters = document("status", pool.spool)["schedd_ad"]

    def advertised():
        (ad,) = json.loads(pool.output("condor_status", "-schedd", "-json") or "[{}]")
        return {name: ad.get(name) for name in counters}

    eventually(lambda: advertised() == counters)


def test_output_is_condor_qs(new_pool):
    pool = new_pool(25)
    spool_with(pool.spool, without_addresses((BUSY / "job_queue.log").read_bytes()))
    pool.start(*INERT).stop()
    pool.start(*INERT)
    columns = [
        "Owner",
        "Tiny",
        "Nope",
        "Flag",
        "Quoted",
        "JobPrio+1.5",
        "Formula",
        "Energies",
        "Rank",
        "1/0",
        "WinPath",
    ]
    queries = [[f"-af:{modifiers}", *columns] for modifiers in "j h jh l jl r hr t V hV , jh, n g jlng".split()]
    queries += [["-hold"], ["-idle"], ["-nobatch"], ["-totals"], ["-nobatch", "2.0", "4", "climate"]]
    queries += [
        ["2", form, "-attributes", "Owner,Detector,Energies,Formula,Tiny,Unicode"] for form in ("-json", "-long")
    ]
    for query in queries:
        ours, theirs = run("q", pool.spool, *query).stdout, pool.output("condor_q", "-allusers", *query)
        assert re.sub("-- S.*", "", ours) == re.sub("-- S.*", "", theirs), query


def test_a_verdict_of_survival_comes_true(pool):
    # Without its procd, a master can crash when the schedd leaves while it has children.
    pool.start(WITH_SLOTS, "USE_PROCD = true", "STARTER_INITIAL_UPDATE_INTERVAL = 1", "RECONNECT_BACKOFF_CEILING = 1")
    starts, master_log = pool.work / "starts", pool.home / "log/MasterLog"
    pool.write("job.sh", f"#!/bin/sh\necho $1 >> {starts}\nexec sleep 600\n")
    for universe in ("vanilla", "local"):
        pool.submit(f"executable = job.sh\narguments = {universe}\nuniverse = {universe}\nqueue\n")
    eventually(lambda: starts.exists() and len(starts.read_text().split()) == 2)
    report = eventually(lambda: (found := _verdict(pool))["survive"] and found)
    assert (report["survive"], [risk["job"] for risk in report["at_risk"]]) == (["1.0"], ["2.0"])
    pool.output("condor_off", "-fast", "-schedd")
    eventually(lambda: re.search("The SCHEDD .* exited", master_log.read_text()))
    pool.output("condor_on", "-schedd")
    eventually(lambda: "Reconnect SUCCESS" in (pool.home / "log/ShadowLog").read_text())
    eventually(lambda: sorted(starts.read_text().split()) == ["local", "local", "vanilla"])


def _verdict(pool):
    return document("shutdown-check", pool.spool, "--downtime", "10m", code=None)


def test_watch_and_the_index_add_up_through_compactions_and_a_kill(pool, tmp_path):
    out, index = tmp_path / "events", tmp_path / "queue.db"
    arguments = ["watch", pool.spool, "--json", "--cursor", tmp_path / "cursor"]

    def added_up():
        queue = {}
        for line in out.read_text().split("\n")[:-1]:
            event = json.loads(line)
            assert event["event"] != "gap"
            queue.setdefault(event["job"], {}).update({name: pair["new"] for name, pair in event["changes"].items()})
            if event["event"] == "left":
                del queue[event["job"]]
        return brief(queue)

    def brief(ads):
        return {job: (ad.get("JobStatus"), ad.get("JobPrio")) for job, ad in ads.items()}

    pool.start(*RESTLESS)
    with out.open("ab") as sink:
        with under_load(pool):
            with cli.running(*arguments, stdout=sink), cli.running("index", pool.spool, index, "--follow"):
                eventually(lambda: generation(pool) >= 3 and (tmp_path / "cursor").exists())
            killed_in = generation(pool)
            eventually(lambda: generation(pool) >= killed_in + 2)
        expected = settled(pool)
        with cli.running(*arguments, stdout=sink), cli.running("index", pool.spool, index, "--follow"):
            eventually(lambda: added_up() == brief(expected))
            eventually(lambda: {row["id"] for row in document("sql", index, "select id from jobs")} == {*expected})
    pool.stop()
    assert cli.ads(pool.spool, "--index", index) == cli.ads(pool.spool)
    assert document("status", pool.spool, "--index", index) == document("status", pool.spool)


def test_a_collector_takes_the_ads(pool):
    pool.start()
    pool.submit(STAYS_IDLE.format(1))
    for kind, command in (("scheduler", "UPDATE_SCHEDD_AD"), ("submitter", "UPDATE_SUBMITTOR_AD")):
        ads = run("status", BUSY, "--ads", "--ad-type", kind, "--name", "down@example.org").stdout
        pool.output("condor_advertise", "-multiple", command, input=ads)

    def shown(kind, *columns):
        return pool.output("condor_status", kind, "-constraint", "FromJobQueueLog", "-af", *columns).splitlines()

    assert eventually(lambda: shown("-schedd", "Name", "TotalRunningJobs")) == ["down@example.org 8"]
    assert eventually(lambda: "genomics@example.org 2" in shown("-submitters", "Name", "HeldJobs"))
    assert "down@example.org" in pool.output("condor_status", "-schedd")
