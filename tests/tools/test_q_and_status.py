import csv
import io
import json
import re
import signal
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import cli
from tests.support.cli import JOBQUEUE, document, run
from tests.support.processes import eventually
from tests.support.spools import (
    BUSY,
    CLEAN,
    RECORDINGS,
    SAMPLES,
    append,
    case_log,
    comparable,
    expected_ads,
    spool_with,
)


@pytest.mark.parametrize("name", RECORDINGS)
def test_counters_equal_the_schedds(name):
    (expected,) = json.loads((SAMPLES / name / "expected/schedd.json").read_text())
    del expected["Name"], expected["CondorVersion"]
    assert document("status", SAMPLES / name / "spool")["schedd_ad"] == expected


@pytest.mark.parametrize("name", RECORDINGS)
def test_json_equals_condor_qs(name):
    assert comparable(cli.ads(SAMPLES / name / "spool")) == comparable(expected_ads(name))


@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.parametrize(("flag", "file"), [("-nobatch", "condor_q.txt"), ("-totals", "totals.txt")])
def test_tables_equal_condor_qs(name, flag, file):
    def timeless(text):
        return re.sub(r"-- .*| +\d+\+\d\d:\d\d:\d\d", "", text)

    expected = (SAMPLES / name / "expected" / file).read_text()
    assert timeless(run("q", SAMPLES / name / "spool", "-allusers", flag).stdout) == timeless(expected)


def test_run_time_is_condor_qs():
    expected = (SAMPLES / "busy-25/expected/condor_q.txt").read_text()
    assert run("q", BUSY, "--at", "2026-12-25T17:28:23Z").stdout.split("\n")[3:] == expected.split("\n")[3:]


def test_long_equals_condor_qs():
    def lines(text):
        return [line.lower() for line in text.split("\n") if not re.match("ServerTime|AutoCl|FirstJobM|JobSetId", line)]

    expected = (SAMPLES / "busy-25/expected/condor_q.long").read_text().split("\n\n")
    assert lines(run("q", BUSY, "1", "2", "-long").stdout) == lines("\n\n".join(expected[:5]) + "\n\n")


def test_status():
    status = document("status", BUSY)
    jobs = {"total": 30, "idle": 14, "running": 8, "held": 4, "suspended": 1, "completed": 2, "removed": 1, "other": 0}
    assert status["jobs"] == jobs
    assert (status["local"], status["scheduler"]) == ({"running": 1, "idle": 1}, {"running": 1, "idle": 0})
    assert (status["flocked"], status["unmaterialized"], status["owners"]["genomics"]["held"]) == (2, 16, 2)
    assert status["position"] == {"generation": 1, "offset": (BUSY / "job_queue.log").stat().st_size}
    assert document("status", SAMPLES / "factory-only-25/spool")["unmaterialized"] == 10
    assert "8 running (of them 1 local, 2 flocked), 14 idle, 4 held" in run("status", BUSY).stdout


def test_a_status_may_be_an_expression_or_missing(clean):
    append(clean, b"103 1.0 JobStatus 2+3\n104 1.1 JobStatus\n103 2.0 JobStatus 6\n")
    jobs = document("status", clean)["jobs"]
    assert (jobs["held"], jobs["other"], jobs["running"]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["2.0", "4", "-af:j", "Owner"], "2.0 physics1\n4.0 genomics\n4.1 genomics\n"),
        (["climate", "-const", "JobPrio == 5", "-constraint", "ProcId > 0", "-af", "ProcId"], "1\n2\n"),
        (["--af:jt", "Owner", "--limit", "1"], "1.0\tphysics1\n"),
        (["2.0", "-af:l,V", "Quoted", "Nope"], 'Quoted = "she said \\"go\\" twice", Nope = undefined\n'),
        (["2.0", "-af:r", "Formula", "JobPrio+1"], 'ifThenElse(RequestMemory > 32,"big","small") JobPrio + 1\n'),
        (["2.0", "-af:jh", "Owner", "JobStatus"], " ID Owner    JobStatus\n2.0 physics1 1        \n"),
        (["2.0", "-af", "0.1+0.2", "1e30", "1/0", "Energies"], '0.3 1E+30 error { 1,2.5,"three",{ 4,5 } }\n'),
        (["-hold", "-af", "ClusterId"], "4\n4\n5\n14\n"),
        (["-constraint", "-1 > 0", "-json"], "[]\n"),
        (["2.0", "-l", "-attributes", "cmd,Nope"], 'cmd = "/srv/users/physics1/ap1-odd/sleep.sh"\n\n'),
    ],
)
def test_flags(arguments, expected):
    assert run("q", BUSY, *arguments).stdout == expected


@pytest.mark.parametrize("name", ["node7", "NODE7.example.org", "slot3@node7", "slot1_2@node7.example.org"])
def test_host(clean, name):
    hosts = {"1.0": "slot1_2@node7.example.org", "1.1": "slot1@node70.example.org", "2.0": "slot1@west@node7"}
    append(clean, "".join(f'103 {job} RemoteHost "{host}"\n' for job, host in hosts.items()).encode())
    assert list(cli.ads(clean, "--host", name)) == ["1.0", "2.0"]


def test_target(tmp_path):
    (machine := tmp_path / "machine.ad").write_text("Memory = 100\nFits = TARGET.RequestMemory <= Memory\n")
    assert list(cli.ads(BUSY, "5", "2", "--target", machine, "-constraint", "TARGET.Fits")) == ["2.0", "2.1"]
    assert run("q", BUSY, "2.0", "--target", machine, "-af", "TARGET.Memory - MY.RequestMemory").stdout == "36\n"


@pytest.mark.parametrize("flag", ["-constraint", "-af"])
def test_a_wrong_expression_is_shown(flag):
    assert "JobStatus == = 5" in run("q", BUSY, flag, "JobStatus == = 5", code=2).stderr


@pytest.mark.parametrize(
    "flags", [["-long"], ["-json"], ["-af", "ClaimId"], ["-af:r", "ClaimId"], ["-af", 'eval("ClaimId")']]
)
def test_secrets_show_only_when_asked_for(flags):
    assert "ffffffff" not in run("q", BUSY, *flags).stdout
    assert "ffffffff" in run("q", BUSY, "--show-secrets", *flags).stdout


@pytest.mark.parametrize(
    "command", [["q"], ["q", "-long"], ["q", "-json"], ["q", "--csv"], ["q", "-hold"], ["status"], ["log"], ["stats"]]
)
def test_control_characters_never_come_out_raw(clean, command):
    nasty = '"a\x1b[2J\x07\x9b\u202e\rb"'
    append(clean, "".join(f"103 1.0 {name} {nasty}\n" for name in ("Owner", "Cmd", "HoldReason")).encode())
    append(clean, f"103 1.0 JobStatus 5\n103 1.0 List {{{nasty}}}\n".encode())
    shown = run(command[0], clean, *command[1:]).stdout
    assert re.search(r"a\\(x1b|u001b)", shown)
    assert not re.search("[\x1b\x07\x9b\u202e\r]", shown)


def test_csv_cells_are_no_formulas(clean):
    append(clean, b'103 1.0 A "=1+1"\n103 1.0 B " @x"\n103 1.0 C -5\n103 1.0 D "x,\\"y\\""\n')
    rows = list(csv.reader(io.StringIO(run("q", clean, "1.0", "--csv", "-af", "A", "B", "C", "D").stdout)))
    assert rows[1] == ["1.0", "'=1+1", "' @x", "-5", 'x,"y"']


@pytest.mark.parametrize("command", ["status", "q", "log", "stats"])
def test_damage_gives_no_partial_answer(tmp_path, command):
    result = run(command, spool_with(tmp_path, case_log("bad-opcode")), "--json", code=3)
    error = json.loads(result.stdout.splitlines()[-1])["error"]
    assert error["code"] == "damaged-log"
    assert re.search(r"line 35, offset \d+.*\n +1O3 2.0 JobStatus 1\n.*jobqueue check", result.stderr)


def test_a_log_outside_its_spool(tmp_path, clean):
    (clean / "job_queue.log").rename(tmp_path / "elsewhere.log")
    assert cli.refusal("status", clean)["code"] == "missing-log"
    assert document("status", clean, "--log", tmp_path / "elsewhere.log")["jobs"]["total"] == 6


def test_without_a_source_it_asks_the_local_configuration(tmp_path, clean):
    (config := tmp_path / "config").write_text(f"SPOOL = {clean}\n")
    done = subprocess.run([JOBQUEUE, "status", "--json"], env={"JOBQUEUE_CONFIGS": config}, capture_output=True)
    assert json.loads(done.stdout)["jobs"]["total"] == 6


def test_prometheus(clean):
    append(clean, b'103 1.0 Owner "a\\"b\\c"\n')
    families = {
        family.name: family for family in text_string_to_metric_families(run("status", clean, "--prometheus").stdout)
    }
    idle = {
        one.labels["owner"]: one.value
        for one in families["jobqueue_owner_jobs"].samples
        if one.labels["status"] == "idle"
    }
    assert idle == {'a"b\\c': 1, "physics1": 5}


def test_a_closed_pipe_is_quiet(tmp_path):
    spool_with(tmp_path, CLEAN + b"".join(b"101 1.%d Job Machine\n" % proc for proc in range(2, 9000)))
    with cli.running("q", tmp_path, "-long", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")


def test_ctrl_c_is_quiet(clean, tmp_path):
    with cli.running(
        "watch", clean, "--cursor", tmp_path / "cursor", stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        eventually((tmp_path / "cursor").exists)
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")


def test_a_new_process_knows_htcondors_own_names_and_functions():
    asked = ["MY.ClusterId", "CurrentTime > 0", 'stringListMember("b", "a,b")', 'splitUserName("u@d")[0]']
    assert subprocess.check_output([cli.JOBQUEUE, "q", BUSY, "12", "-af", *asked]) == b"12 true true u\n"


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("-better", "condor_q -jobads job.ad -better-analyze"),
        ("-name", "--schedd"),
        ("-io", "-io is a flag of condor_q that jobqueue lacks"),
        ("-batch:3", "-batch:3 is a flag"),
        ("-format", "needs a format"),
    ],
)
def test_a_flag_that_we_lack_is_named(flag, said):
    assert said in run("q", BUSY, flag, *["%s"] * (flag in ("-format", "-name")), code=2).stderr


def test_batches_dags_and_factories():
    rows = [line.split() for line in run("q", BUSY, "-ba", "10", "17").stdout.splitlines()[4:6]]
    assert [row[-5:] for row in rows] == [["1", "_", "3", "20", "10.1-3"], ["1", "4", "19.0", "...", "20.0"]]
    assert re.findall(r"\|-\w+", run("q", BUSY, "-dag", "17").stdout) == ["|-left", "|-right"]
    assert run("q", BUSY, "-fact", "-af", "ClusterId", "JobMaterializeNextProcId").stdout == "10 4\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("SELECT\n Owner PRINTAS NOPE", "no PRINTAS NOPE"),
        ("SELECT FROM AUTOCLUSTER\n Owner", "line 1"),
        ("SELECT\n 1 +", "line 2"),
    ],
)
def test_a_print_format_that_we_cannot_follow(tmp_path, text, said):
    (file := tmp_path / "view").write_text(text)
    assert said in run("q", BUSY, "-pr", file, code=2).stderr


def test_a_print_format_from_windows(tmp_path):
    (file := tmp_path / "view").write_text(
        "\ufeffSELECT BARE\r\n Owner WIDTH 4\r\n ProcId PRINTF %02d\r\nWHERE ClusterId == 4\r\n"
    )
    assert run("q", BUSY, "-pr", file).stdout == "geno     00\ngeno     01\n"


@pytest.mark.slow
def test_every_reading_command_finds_the_local_schedd(tmp_path, busy, monkeypatch):
    (config := tmp_path / "config").write_text(f"SPOOL = {busy}\nDAEMON_LIST = MASTER SCHEDD\n")
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(config))
    monkeypatch.chdir(busy)  # where "10" is a folder too
    for words in (
        ["q", "10", "climate", "-af:j", "Owner"],
        ["q", "5.0", "-l"],
        ["log", "6.0"],
        ["history", "7"],
        ["stats"],
    ):
        assert run(*words).stdout == run(words[0], busy, *words[1:]).stdout != ""
    assert document("usage")["spool"] == document("fleet")["sources"][0]["source"] == str(busy)
    assert (
        document("index", tmp_path / "queue.db")["jobs"]
        == len(document("diff", "--from", "1:0", code=1)["added"])
        == 30
    )
    run("report", tmp_path / "report.html")
    run("report", busy, code=2)
