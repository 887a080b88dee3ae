import shutil
import time

from tests.support import cli
from tests.support.cli import run
from tests.support.load import RESTLESS, generation, under_load
from tests.support.pool import INERT, WITH_SLOTS, without_addresses
from tests.support.processes import eventually
from tests.support.spools import ROTATED, stopped_copy

WITH_INPUT = "executable = job.sh\ntransfer_input_files = input\nshould_transfer_files = yes\nqueue\n"


def test_a_schedd_lists_what_undelete_brought_back(pool):
    stopped_copy(ROTATED, pool.spool)
    pool.log.write_bytes(without_addresses(pool.log.read_bytes()))
    run("undelete", pool.spool, "3")
    listed = pool.start(*INERT).ads()
    assert [listed[f"3.{proc}"]["JobStatus"] for proc in range(6)] == [5] * 6
    assert ({"7.0", "7.1", "8.0"} <= listed.keys(), "4.1" in listed) == (True, False)


def test_a_removed_spooled_job_comes_back_and_runs(pool, tmp_path):
    pool.start()
    pool.write("job.sh", "#!/bin/sh\ntest -f input\n")
    pool.write("input", "data")
    pool.submit(WITH_INPUT, "-spool")
    eventually(lambda: cli.ads(pool.spool)["1.0"]["JobStatus"] == 1)
    run("backup", pool.spool, tmp_path / "repo")
    pool.output("condor_rm", "1")
    eventually(lambda: not cli.ads(pool.spool))
    run("backup", pool.spool, tmp_path / "repo")
    pool.stop()
    run("undelete", pool.spool, "1", "--from", tmp_path / "repo")
    pool.start(WITH_SLOTS).output("condor_release", "1")
    eventually(lambda: pool.ads()["1.0"].get("ExitCode") == 0)


def test_the_disk_dies_beside_a_backup(pool, tmp_path):
    pool.start(*RESTLESS)
    pool.write("job.sh", "#!/bin/sh\ncat input > result\n")
    pool.write("input", "data")
    with cli.running("backup", pool.spool, tmp_path / "repo", "--follow") as backup, under_load(pool) as acknowledged:
        eventually(lambda: generation(pool) >= 3)
        # First in line: HTCondor 25 never offers it to the negotiator from behind 20 jobs that cannot match.
        spooled = str(pool.submit("priority = 10\n" + WITH_INPUT, "-spool")) + ".0"
        ahead = generation(pool) + 3
        eventually(lambda: generation(pool) >= ahead)
        backup.kill()
        died = time.time()
        pool.crash()
    for path in (pool.work / "input", pool.work / "job.sh"):
        path.unlink()
    shutil.rmtree(pool.spool)

    run("backups", "verify", tmp_path / "repo")
    run("restore", tmp_path / "repo", pool.spool, code=1)
    run("review", pool.spool, "--all", "--rerun")
    promised = {job for job, when in acknowledged.items() if when < died - 2}
    assert len(promised) > 10
    assert promised <= {*pool.start(WITH_SLOTS).ids()}
    eventually(lambda: pool.ads(spooled)[spooled]["JobStatus"] == 4)
    assert [path.read_text() for path in pool.spool.glob("*/0/*/result")] == ["data"]


def test_sandboxes_and_history_outside_the_spool_come_back_on_another_host(new_pool, pool, tmp_path, key, monkeypatch):
    def knobs(one, word):
        one.run("mkdir", one.home / word, check=True)
        return f'ALTERNATE_JOB_SPOOL = ifThenElse(Big =?= true, "{one.home}/{word}", undefined)', (
            f"HISTORY = {one.home}/log/{word}-history"
        )

    pool.start(*knobs(pool, "old"))
    pool.write("job.sh", "#!/bin/sh\ncat input > result\n")
    for name, extra in (("small", ""), ("big", "+Big = true\n"), ("removed", "")):
        pool.write("input", name)
        pool.submit(extra + WITH_INPUT, "-spool")
    pool.output("condor_rm", "3")
    eventually(lambda: [ad["JobStatus"] for ad in cli.ads(pool.spool).values()] == [1, 1])
    assert [path.read_text() for path in pool.home.glob("old/2/0/*/input")] == ["big"]
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(pool.home / "config"))
    run("backup", pool.spool, tmp_path / "repo", "--key-file", key)
    pool.crash()
    for folder in ("spool", "old", "log"):
        shutil.rmtree(pool.home / folder)

    new = new_pool(pool.version)
    new.start(*(there := knobs(new, "new"))).stop()
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(new.home / "config"))
    run("restore", tmp_path / "repo", new.spool, "--key-file", key, code=1)
    run("review", new.spool, "--all", "--rerun")
    new.start(WITH_SLOTS, *there)
    eventually(lambda: [ad["JobStatus"] for ad in new.ads().values()] == [4, 4])
    results = {str(path.relative_to(new.home).parents[2]): path.read_text() for path in new.home.glob("*/*/0/*/result")}
    assert results == {"spool/1": "small", "new/2": "big"}
    assert new.output("condor_history", "-af", "ClusterId") == "3\n"
