"""docs/postgresql.md, followed from its first step."""

import re
import shlex
import subprocess
import time

import pytest

from tests.support import cli
from tests.support.manual import blocks, examples
from tests.support.postgres import PROGRAMS, postgres_server
from tests.support.spools import JOB, ROOT, append, changing, transaction

pytestmark = pytest.mark.slow
PAGE = (ROOT / "docs/postgresql.md").read_text()


def test_setting_up_and_asking(busy):
    def words(command):
        return shlex.split(command.replace("db.example.org", address).replace("/var/lib/condor/spool", str(busy)))[1:]

    with changing(busy) as tx:
        failing, removed = tx.submit(JOB | {"Project": "higgs"}, 3)[:2]
    with changing(busy) as tx:
        tx.start(failing, host="slot1@node17.example.org")
        tx.complete(failing, exit_code=1)
        tx.remove(removed)
    append(busy, transaction('103 1.0 Project "higgs"', stamp=time.strftime("%FT%T")))
    (setting_up, queries), (follow, *asking) = blocks(PAGE, "sql"), examples(PAGE)
    unit = re.search(r"ExecStart=(.*)", (ROOT / "docs/examples/jobqueue-index.service").read_text())[1]
    with postgres_server(fsync="off") as server:
        address = f"127.0.0.1:{server.port}"
        server.run("postgres", "drop role guarded, jobqueue_writer, jobqueue_reader")
        psql = [PROGRAMS / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", server.url("postgres", "admin")]
        subprocess.run(psql, input=setting_up, text=True, check=True, capture_output=True)
        assert words(unit) == words(follow.command)
        with cli.running(*words(unit), stdout=subprocess.PIPE) as follower:
            assert b"holds 31 jobs" in follower.stdout.readline()
            assert all(cli.run(*words(example.command)).stdout for example in asking)
            reader = server.url("jobs", "jobqueue_reader")
            mine, holds, nodes, removals, project = (cli.document("sql", reader, one) for one in queries.split("\n\n"))
    assert sum(row["count"] for row in mine) == len(cli.ads(busy, "physics1"))
    assert sum(row["count"] for row in holds) == len(cli.ads(busy, "-hold"))
    assert nodes[0] == {"node": "node17", "failed": 1, "ended": 1}
    assert removals[0]["count"] == 1
    assert {row["id"] for row in project} == set(cli.ads(busy, "-const", 'Project =?= "higgs"'))
