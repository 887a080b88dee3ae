import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest

import jobqueue
from jobqueue import Store
from tests.support.cli import document, refusal
from tests.support.spools import submit

pytestmark = pytest.mark.slow
OWNER = "nobody" if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another account takes root")
DRY_RUN = """Dry-Run job(s)
ClusterId=1
Cmd="/bin/echo"
Out="out.1.0"
Args="a"
Owner=undefined
RequestMemory=64
ProcId=0
JobStatus=1
.
ProcId=1
JobStatus=1
Args="b"
Out="out.1.1"
.
2 job(s) dry-run to cluster 1.
"""


@pytest.fixture
def folder(monkeypatch):
    """One that the owner can reach."""
    (path := Path(tempfile.mkdtemp())).chmod(0o777)
    monkeypatch.chdir(path)
    with Store.open("spool", create=True) as store:
        submit(store)
    yield path
    shutil.rmtree(path)


def given(text, encoding="utf-8"):
    Path("job.sub").write_text(text, encoding)
    return "submit", "spool", "job.sub", "--owner", OWNER


def new_jobs():
    return jobqueue.read("spool").jobs("ClusterId > 1")


@pytest.mark.parametrize(
    ("statement", "arguments"),
    [
        ("queue 2", ["2.0 0 0", "2.1 1 0"]),
        ("queue 2 x in a, b", ["2.0 0 0 a", "2.1 1 0 a", "2.2 0 1 b", "2.3 1 1 b"]),
        ("queue x, y from (\n a b c\n d e\n)\n# the end", ["2.0 0 0 a b c", "2.1 0 1 d e"]),
        ("queue x from [1::2] items", ["2.0 0 1 q", "2.1 0 3 s"]),
        ("queue matching files ite*", ["2.0 0 0 items"]),
    ],
)
def test_queue_statements(folder, statement, arguments):
    Path("items").write_text("p\nq\nr\ns\n")
    text = f"executable = /bin/echo\narguments = $(Cluster).$(Process) $(Step) $(Row) $(x) $(y) $(Item)\n{statement}\n"
    document(*given(text.replace("\n", "\r\n"), "utf-8-sig"))
    assert [(job["Args"], job["Owner"], job["Iwd"]) for job in new_jobs()] == [
        (one, OWNER, str(folder)) for one in arguments
    ]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("", "no queue statement"),
        ("queue\narguments = 2\nqueue", "follows its queue statement"),
        ("request_memory = a b(\nqueue", "RequestMemory"),
        ("executable = absent\nqueue", "no executable"),
        ("max_materialize = 2\nqueue 9", "late materialization"),
        ("queue x matching absent*", "queues no job"),
        ("queue x from absent", "absent"),
    ],
)
def test_a_bad_description_adds_nothing(folder, lines, cause):
    assert cause in document(*given(f"executable = /bin/echo\n{lines}\n"), code=None)["error"]["message"]
    assert new_jobs() == []


@as_root
def test_root_lends_a_description_neither_its_rights_nor_its_environment(folder, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    lines = ['+Owner = "root"', '+User = "root@example.org"']
    Path("ask").write_text("#!/bin/sh\necho arguments = $(id -un)\n")
    Path("ask").chmod(0o755)
    lines = ["executable = /bin/echo", "include command : ./ask", *lines, "getenv = true", "log = events", "queue"]
    words = given("\n".join(lines))
    assert "--owner" in document(*words[:-2], code=2)["error"]["message"]
    document(*words)
    (job,) = new_jobs()
    assert (job["Args"], job["Owner"], job["User"], Path("events").owner()) == (OWNER,) * 4
    assert "secret" not in job["Environment"]
    Path("job.sub").chmod(0o600)
    assert "Permission denied" in refusal(*words)["message"]


@pytest.mark.parametrize("as_ads", [False, True])
def test_the_output_of_a_dry_run(folder, as_ads):
    verb, spool, *rest = given(DRY_RUN)
    assert "$(Cluster)" in document(verb, spool, *["--ads"] * as_ads, *rest)["warnings"][0]
    assert [(str(job.id), job["Args"], job["RequestMemory"], job["Owner"]) for job in new_jobs()] == [
        ("2.0", "a", 64, OWNER),
        ("2.1", "b", 64, OWNER),
    ]
