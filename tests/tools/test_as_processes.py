"""Most tests run a command inside pytest, where it never forks. These run it as users do, on large files."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.benchmarks.history import make_history
from tests.benchmarks.make_spool import make_spool
from tests.support import cli
from tests.support.spools import BUSY

pytestmark = pytest.mark.slow
PROGRAM = """import os, sys
os.register_at_fork(after_in_parent=lambda: print("forked", file=sys.stderr))
os.sched_getaffinity = lambda _: {0, 1}
from jobqueue_tools.cli.main import main
main()"""
ANYONE = "--allow-missing-accounts"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    make_spool(spool := tmp_path_factory.mktemp("large") / "spool", 7000)
    make_history(spool / "history", 2500)
    return spool


def as_a_process(*words):
    done = subprocess.run([sys.executable, "-c", PROGRAM, *map(str, words)], capture_output=True, text=True)
    assert (done.returncode in (0, 1), "forked" in done.stderr) == (True, True), done.stderr
    return done.stdout


def timeless(output):
    return re.sub(r'"(age_s|reason|\w*time\w*)": .*', "", output)


@pytest.mark.parametrize(
    "words",
    [
        ["q", "-af:j", "Owner", "JobStatus"],
        ["check", "--json"],
        ["log"],
        ["history", "-af:j", "Owner"],
        ["fleet", "--json"],
    ],
    ids=lambda words: words[0],
)
def test_a_reader_gives_what_it_gives_alone(large, words):
    words = [words[0], *[large] * (3 if words[0] == "fleet" else 1), *words[1:]]
    assert timeless(as_a_process(*words)) == timeless(cli.run(*words, code=None).stdout) != ""


def test_an_index_has_the_same_rows(large, tmp_path):
    as_a_process("index", large, forked := tmp_path / "forked.db")
    cli.run("index", large, alone := tmp_path / "alone.db")
    for table in ("jobs", "events"):
        query = f"select * from {table} order by id"
        assert cli.document("sql", forked, query) == cli.document("sql", alone, query) != []


@pytest.mark.parametrize("words", [["restore"], ["migrate", ANYONE], ["merge"]], ids=lambda words: words[0])
def test_a_transfer_brings_every_job(large, tmp_path, words):
    source = shutil.copytree(large, tmp_path / "source", ignore=shutil.ignore_patterns("history"))
    as_a_process(words[0], source, tmp_path / "new", *words[1:])
    jobs = (cli.run("q", spool, "-af", "GlobalJobId").stdout.split() for spool in (tmp_path / "new", large))
    assert sorted(next(jobs)) == sorted(next(jobs)) != []


def test_damage_is_found_at_the_same_line(large, tmp_path):
    shutil.copy(large / "job_queue.log", log := tmp_path / "job_queue.log")
    with log.open("r+b") as file:
        file.seek(-100_000, os.SEEK_END)
        file.write(bytes(40))
    found = json.loads(as_a_process("repair", tmp_path, "--dry-run", "--json"))["damage"]
    assert found == cli.document("repair", tmp_path, "--dry-run", code=None)["damage"] != []


def test_evaluating_reads_no_configuration_and_leaves_the_bindings_whole(tmp_path):
    (tmp_path / "config").write_text("ANSWER = 42\n")
    program = """
import sys, jobqueue
assert jobqueue.read(sys.argv[1]).jobs('stringListMember(MY.Owner, Owner) && [a = 1].a == 1')
assert not [name for name in sys.modules if name.startswith("htcondor2")]
import htcondor2
assert htcondor2.param["ANSWER"] == "42" and htcondor2.classad.parseOne("A = 1")["A"] == 1
"""
    environment = os.environ | {"CONDOR_CONFIG": str(tmp_path / "config")}
    subprocess.run([sys.executable, "-c", program, BUSY], env=environment, check=True)
