import shutil

import pytest

from tests.support.cli import run
from tests.support.pool import WITH_SLOTS
from tests.support.processes import eventually


@pytest.mark.parametrize(("old_version", "new_version"), [(23, 23), (23, 25), (25, 25)])
def test_every_job_runs_once_in_another_path_and_domain(new_pool, old_version, new_version):
    old, new = new_pool(old_version), new_pool(new_version)
    ledger = old.work / "ran"
    old.write("job.sh", f"#!/bin/sh\necho $1 >> {ledger}\n")
    old.write("input", "data")
    # Until the move, only the jobs that say so find a slot.
    old.start(WITH_SLOTS, 'START = regexp("item[01]$|nodeA", Args ?: Arguments)')

    def job(name, extra=""):
        return f"executable = job.sh\narguments = {name}\n{extra}"

    files = "transfer_input_files = input\nshould_transfer_files = yes\n"
    spooled = old.submit(job("spooled$(Process)", files) + "queue 2\n", "-spool")
    held = old.submit(job("held$(Process)", "hold = true\n") + "queue 2\n")
    old.write("items", "".join(f"item{number}\n" for number in range(8)))
    old.write("factory.sub", job("$(item)", "max_materialize = 2\n") + "queue item from items\n")
    old.output("condor_submit", "factory.sub")
    old.write("node.sub", job("node$(JOB)") + "queue\n")
    old.write("two.dag", "JOB A node.sub\nJOB B node.sub\nPARENT A CHILD B\n")
    old.output("condor_submit_dag", "two.dag")
    eventually(lambda: len(old.completed()) == 3 and len(old.ids()) == 8)
    old.stop()

    domains = ["--uid-domain", "new.example.org", "--filesystem-domain", "new.example.org"]
    # The DAG names its pool's programs and configuration.
    paths = [f"--map-path={old.home / name}={new.home / name}" for name in ("bin", "config")]
    run("migrate", old.spool, new.spool, *domains, *paths, "--retire-source")
    shutil.rmtree(old.spool)

    new.start(
        WITH_SLOTS, "UID_DOMAIN = new.example.org", "FILESYSTEM_DOMAIN = new.example.org", "QUEUE_SUPER_USERS = root"
    )
    new.output("condor_release", str(held))
    eventually(
        lambda: {key: ad["JobStatus"] for key, ad in new.ads().items()} == {f"{spooled}.0": 4, f"{spooled}.1": 4}
    )
    expected = [*(f"item{number}" for number in range(8)), "held0", "held1", "spooled0", "spooled1", "nodeA", "nodeB"]
    assert sorted(ledger.read_text().split()) == sorted(expected)
