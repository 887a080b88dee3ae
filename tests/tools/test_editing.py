import pytest

import jobqueue
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.spools import BUSY, JOB, changing, tree

LONG = 'Owner = "physics1"\nCmd = "/bin/true"\nPath = "C:\\new"\nRank = Mips * 2\n\nOwner = "climate"\nCmd = "/bin/a"\n'
JSON = r"""[{"Owner": "physics1", "Cmd": "/bin/true", "Path": "C:\\new", "Rank": "\/Expr(Mips * 2)\/"},
{"Owner": "climate", "Cmd": "/bin/a"}]"""
NEW = '[ Owner = "physics1"; Cmd = "/bin/true"; Path = "C:\\\\new";\n Rank = Mips * 2 ]\n'
NEW += '[ Owner = "climate"; Cmd = "/bin/a" ]\n'
COMMANDS = [["hold", "1"], ["release", "4"], ["rm", "2.0"], ["edit", "2", "--set", "A=1"], ["compact"]]


@pytest.mark.parametrize("text", [LONG, "\ufeff" + LONG.replace("\n", "\r\n"), JSON, NEW])
def test_submit(tmp_path, text):
    (tmp_path / "ads").write_bytes(text.encode())
    assert document("submit", tmp_path / "new", "--ads", tmp_path / "ads", "--dry-run")["jobs"] == ["1.0", "2.0"]
    assert not (tmp_path / "new").exists()
    run("submit", tmp_path / "new", "--ads", tmp_path / "ads")
    first, second = jobqueue.read(tmp_path / "new").jobs()
    assert (first["Path"], first["Rank"], second["Owner"]) == ("C:\\new", jobqueue.Expr("Mips * 2"), "climate")


@pytest.mark.parametrize("flag", ["-long", "-json"])
def test_a_dump_of_jobs_can_be_submitted_again(tmp_path, clean, flag):
    (tmp_path / "ads").write_text(run("q", BUSY, "1", "2", flag).stdout)
    assert document("submit", clean, "--ads", tmp_path / "ads")["jobs"] == ["4.0", "4.1", "4.2", "5.0", "5.1"]
    ours, theirs = cli.ads(clean), cli.ads(BUSY)
    assert (ours["4.1"]["JobStatus"], ours["4.1"].get("RemoteHost"), ours["4.1"]["Out"]) == (1, None, "sim.1.out")
    for name in ("Detector", "Formula", "TrailingSlash", "Unicode", "Requirements"):
        assert ours["5.0"][name] == theirs["2.0"][name]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LONG + "X = (\n", "line 8"),
        (LONG.replace("\n\n", "\n"), "twice"),
        (LONG + "\nCmd = 1\n", "Owner"),
        ("", "no ad"),
        ('{"Owner": "a", "Cmd": "b", "Rank": "/Expr(Mips)/"}', "a JSON tool has rewritten"),
        ('{"Owner": "a", "Cmd": "b", "Note": "two\\nlines"}', "Note: the log cannot hold"),
        (NEW + "[ a = ", "parse"),
    ],
)
def test_a_bad_ad_submits_nothing(tmp_path, text, cause):
    (tmp_path / "ads").write_text(text)
    assert cause in run("submit", tmp_path / "new", "--ads", tmp_path / "ads", code=2).stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_dry_run_and_a_refusal_change_nothing(busy, command):
    (busy / ".schedd_address").touch()
    before = tree(busy)
    run(command[0], busy, *command[1:], "--dry-run")
    assert cli.refusal(command[0], busy, *command[1:])["code"] == "maybe-running"
    assert tree(busy) == before
    run(command[0], busy, *command[1:], "--assume-stopped")
    assert tree(busy)["job_queue.log"] != before["job_queue.log"]


def test_a_cluster_passes_over_jobs_that_a_named_job_would_be_refused_for(busy):
    assert cli.refusal("hold", busy, "5.0", "5.1")["code"] == "invalid-transition"
    assert document("hold", busy, "5")["jobs"] == ["5.0", "5.2"]
    assert document("release", busy, "--constraint", 'Owner == "climate"')["jobs"] == ["5.0", "5.1", "5.2"]
    run("rm", busy, "5.0", "99.0", code=1)
    assert "5.0" in cli.ads(busy)


def test_a_cluster_takes_its_factory_along(busy):
    def unmaterialized():
        status = document("status", busy)
        return status["schedd_ad"]["JobsUnmaterialized"], status["unmaterialized"]

    for command, expected in (("hold", (0, 16)), ("release", (16, 16)), ("rm", (0, 0))):
        assert document(command, busy, "10")["factories"] == [10]
        assert unmaterialized() == expected


def test_edit(clean):
    run("edit", clean, "1", "--set", "RequestMemory=4096", "--set", 'Project = "a=b"')
    run("edit", clean, "1.1", "--delete", "Project")
    assert run("q", clean, "1", "-af", "RequestMemory", "Project").stdout == "4096 a=b\n4096 undefined\n"
    for setting in ("ProcId=4", "A=", "A=1\n102 1.0", "A"):
        run("edit", clean, "1", "--set", setting, code=2)


def test_an_old_generation_is_not_changed(rotated):
    assert cli.refusal("hold", rotated / "job_queue.log.3", "1.0")["code"] == "read-only"


def test_an_error_names_the_flag_where_the_library_names_its_argument(clean, tmp_path):
    (clean / ".schedd_address").touch()
    assert cli.refusal("hold", clean, "1.0")["message"].endswith("give --assume-stopped")
    assert cli.refusal("status", tmp_path)["message"].endswith("name it with --log")
    with pytest.raises(jobqueue.UnreadableError, match=r"name it with log=$"):
        jobqueue.read(tmp_path)


@pytest.mark.parametrize(
    "stuck", [{"LeaveJobInQueue": True}, {"JobUniverse": 9, "GridJobId": "condor ap9 cm 1.0", "Managed": "External"}]
)
def test_rm_by_force_takes_out_only_what_is_removed(tmp_path, stuck):
    with changing(tmp_path) as tx:
        tx.submit(JOB | stuck, 2)
    run("rm", tmp_path, "1.0")
    assert run("q", tmp_path, "-af", "JobStatus").stdout.split() == ["3", "1"]
    assert refusal("rm", tmp_path, "1.1", "--force")
    assert document("rm", tmp_path, "1", "--force")["jobs"] == ["1.0"]
    assert [run(one, tmp_path, "-af:j", "JobStatus").stdout for one in ("q", "history")] == ["1.1 1\n", "1.0 3\n"]
