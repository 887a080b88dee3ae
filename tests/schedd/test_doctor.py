"""For each line of ``doctor``: break the thing, see the line fail, follow its advice, and see it pass."""

import os
import re
import shutil
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.pool import prefix_of
from tests.support.processes import eventually
from tests.support.protected import Host, ProtectedSite, protected_site
from tests.support.site import description, parsed
from tests.support.spools import ROOT, new_key

pytestmark = [pytest.mark.skipif(os.geteuid() != 0, reason="a site takes root"), pytest.mark.xdist_group("site")]
WAITS = "requirements = false"


class Pair(NamedTuple):
    site: ProtectedSite
    a: Host
    b: Host


@pytest.fixture(scope="module")
def protected():
    if not all((prefix_of(version) / ".ready").exists() for version in (23, 25)) or not shutil.which("bwrap"):
        pytest.skip("HTCondor or bubblewrap is not installed; `make test-schedd` installs them")
    with protected_site(25) as (site, add_host):
        site.use_small_disk()
        new_key(key := site.manager.home / "key").chmod(0o600)
        site.keys = [f"--key-file={key}"]
        a, b = (add_host("SEC_CREDENTIAL_DIRECTORY_OAUTH = $(LOCAL_DIR)/tokens") for _ in range(2))
        for point in (a, b):
            (point.pool.home / "tokens").mkdir()
            point.start()
        assert failed(a) == {"protected": "jobqueue protect REPO"}
        a.pool.submit(description("plain"))
        a.pool.submit(description("local", "universe = local\nshould_transfer_files = NO"))
        a.pool.submit(description("gated", f"{WAITS}\nlog ="))
        a.pool.submit(description("unproved", f"{WAITS}\nlog =\nuniverse = local\nshould_transfer_files = NO"))
        site.submit_dag(a)
        site.wait_until_running("plain", "local", "node2")
        a.protect()
        assert failed(a).keys() == {"standby"}
        b.protect("--standby", f"--map-path={a.pool.home}={b.pool.home}")
        yield Pair(site, a, b)


def failed(point):
    report = parsed(done := point.jobqueue("doctor", "--json"))
    assert done.returncode == (0 if report.get("ok") else 1), (done.stdout, done.stderr)
    return {check["name"]: check["fix"] for check in report["checks"] if not check["ok"]}


@contextmanager
def failing(point, *names):
    """Yields the advice of the first. Whoever follows it must have mended them all."""
    advice = eventually(lambda: (found := failed(point)).keys() >= set(names) and found, 60)
    yield advice[names[0]]
    eventually(lambda: not failed(point).keys() & set(names), 60)


@pytest.fixture
def pair(protected):
    eventually(lambda: (failed(protected.a), failed(protected.b)) == ({}, {}), 60)
    return protected


def test_a_sound_pair_from_each_host_and_as_metrics(pair, tmp_path):
    site, a, b = pair
    for point in (a, b):
        first, *_, last = point.jobqueue("doctor").stdout.splitlines()
        assert first.startswith("OK: ")
        assert "2 jobs would reconnect, 1 would restart, and 1 would be held" in last
    done = b.jobqueue("doctor", site.repository, tmp_path, "--json")
    good, absent = parsed(done)["access_points"]
    assert (done.returncode, good["ok"], good["standbys"], absent["ok"]) == (1, True, [f"host3:{b.spool}"], False)
    text = b.jobqueue("doctor", site.repository, "--prometheus").stdout
    metrics = {family.name for family in text_string_to_metric_families(text) if family.samples}
    assert set(re.findall(r"jobqueue_\w+", (ROOT / "docs/examples/jobqueue.rules.yml").read_text())) == metrics
    assert a.jobqueue("report", a.spool, page := tmp_path / "page.html").returncode == 0
    assert "Failover: <strong>ready" in page.read_text()
    assert a.jobqueue("backups", "verify").returncode == 0


def test_master_and_standby(pair):
    _, a, b = pair
    b.pool.stop()
    with failing(a, "standby"), failing(b, "master"):
        b.pool.start_master()


@pytest.mark.parametrize(
    ("breaks", "lines"),
    [
        ("echo >> {scripts}/guard", ["scripts"]),
        ("chmod 777 {scripts}", ["gate"]),
        ("condor_off -fast -subsystem JOBQUEUE_AGENT; sleep 1; pkill -KILL -x jobqueue", ["agent"]),
        ("pkill -STOP -x jobqueue", ["agent", "gate"]),
        ("echo SCHEDD = /bin/false > {later}; condor_reconfig; sleep 1; rm {later}", ["guard"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_part_that_one_command_mends(pair, breaks, lines):
    a = pair.a
    a.shell(breaks.format(scripts=a.config_dir.with_name("jobqueue"), later=a.config_dir / "zzz"))
    with failing(a, *lines) as advice:
        a.shell(advice)


@pytest.mark.parametrize(
    ("setting", "line"),
    [
        ("DAEMON_LIST = MASTER SCHEDD", "agent"),
        ("SCHEDD = /bin/false", "guard"),
        ("SHADOW.SHADOW_JOB_HOOK_KEYWORD = OTHER", "gate"),
        ("SYSTEM_PERIODIC_REMOVE = JobStatus == 5", "knobs"),
        ("MAX_JOBS_RUNNING = MIN({$(DETECTED_MEMORY), 1})", "capacity"),
        (f"BIN = {prefix_of(23)}/usr/bin", "version"),
    ],
    ids=lambda value: value * value.islower(),
)
def test_a_later_file_on_the_standby(pair, setting, line):
    _, a, b = pair
    (later := b.config_dir / "zzz").write_text(f"{setting}\n")
    with failing(b, line):
        eventually(lambda: line in failed(b) and line in failed(a), 30)  # the agent's own report can come between
        later.unlink()


def test_the_other_hosts_soon_hear_of_an_overridden_gate(pair):
    site, a, b = pair
    (later := a.config_dir / "zzz").write_text("SHADOW_JOB_HOOK_KEYWORD = OTHER\n")
    with failing(b, "gate"):
        assert (
            "host2 gate" in parsed(b.jobqueue("doctor", site.repository, "--json"))["access_points"][0]["problems"][0]
        )
        later.unlink()


def test_repository_room_and_key(pair):
    site, a, b = pair
    b.shell(f"mount -o remount,bind,ro {site.disk}")
    with failing(b, "repository"):
        b.shell(f"mount -o remount,bind,rw {site.disk}")
    a.shell(f"fallocate --length 300M {site.disk}/filler")
    with failing(a, "room"):
        (site.disk / "filler").unlink()
    b.shell(f"mount --bind {new_key(b.pool.home / 'other')} {site.manager.home}/key")
    with failing(b, "key"):
        b.shell(f"umount {site.manager.home}/key")


def test_queue_whole_and_report(pair):
    site, a, b = pair
    assert a.jobqueue("fence").returncode == 1
    with failing(a, "queue"):
        a.jobqueue("unfence")
    (a.spool / "job_queue.log.verified").write_text("damaged\n")
    with failing(a, "whole") as advice:
        a.shell("jobqueue backups verify; " + advice.rpartition(": ")[2])
    for report in Path(site.repository).glob("hosts/*.report"):
        report.unlink()
    with failing(b, "report"):
        a.jobqueue("doctor")


def test_accounts(pair, tmp_path):
    b, user = pair.b, pair.b.pool.user
    layers = f"lowerdir=/etc,upperdir={tmp_path}/changes,workdir={tmp_path}/work"
    b.shell(f"mkdir {tmp_path}/changes {tmp_path}/work; mount -t overlay -o {layers} none /etc")
    for edit in (f"s/:{user.pw_uid}:/:4711:/", "d"):
        b.shell(f"sed -i '/^{user.pw_name}:/{edit}' /etc/passwd")
        with failing(b, "accounts"):
            b.shell(f"sed -i '/^{user.pw_name}:/d' /etc/passwd /etc/shadow")
            b.shell(f"useradd --no-log-init --uid {user.pw_uid} --gid {user.pw_gid} {user.pw_name}")
    b.shell("umount --lazy /etc")


def test_folders_and_jobs(pair):
    site, a, b = pair
    for mode in ("755", "700"):  # as root has them. The owners cannot write to the one, nor enter the other
        b.shell(f"mount -t tmpfs -o mode={mode} none {site.users}")
        with failing(b, "folders", "jobs"):
            b.shell(f"umount {site.users}")
    gone = a.pool.submit(description("gone", WAITS))
    a.pool.output("condor_qedit", str(gone), "Iwd", '"/nowhere"')
    eventually(lambda: "/nowhere" in (b.spool / "job_queue.log").read_text())
    assert (failed(a), failed(b)) == ({}, {})  # it is no better off on the primary
    a.pool.output("condor_rm", str(gone))


@pytest.mark.parametrize("command", ["executable", "transfer_input_files", "output"])
def test_a_jobs_other_files(pair, command):
    _, a, b = pair
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        file = shutil.copy("/bin/true", folder)
        job = a.pool.submit(description("other", f"{WAITS}\n{command} = {file}"))
        b.shell(f"mount -t tmpfs -o mode=755 none {folder}")
        with failing(b, "folders"):
            b.shell(f"umount {folder}")
        a.pool.output("condor_rm", str(job))


def test_backup_and_copy(pair):
    _, a, b = pair
    job = a.pool.submit(description("spooled", WAITS), "-spool")
    eventually(lambda: a.statuses()[f"{job}.0"] == 1)
    a.shell(f"mkdir -p {a.spool}/{job}/0/cluster{job}.proc0.subproc0/{'deep/' * 210}; condor_hold {job}")
    with failing(a, "backup"), failing(b, "copy"):
        a.pool.output("condor_rm", str(job))


def test_credentials(pair):
    _, a, b = pair
    job = a.pool.submit(description("token", WAITS))
    a.pool.output("condor_qedit", str(job), "OAuthServicesNeeded", '"box"')
    with failing(b, "credentials"):
        (own := a.pool.home / "tokens" / a.pool.user.pw_name).mkdir()
        (own / "box.top").write_text("secret")


def test_collector(pair):
    site, _, b = pair
    sound = (file := site.manager.home / "config").read_text()

    def configure(text):
        file.write_text(text)
        site.manager.output("condor_reconfig")

    configure(sound + "COLLECTOR.DENY_ADVERTISE_SCHEDD = 10.99.0.3\n")
    with failing(b, "collector"):
        configure(sound)


def test_a_rehearsal_touches_nothing(pair, tmp_path):
    site, a, b = pair

    def rehearsal():
        return parsed(b.jobqueue("doctor", "--rehearse", "--json"))["checks"][-1]

    before = (site.users / "events.log").read_text()
    assert f"the same {len(a.statuses())} jobs" in rehearsal()["detail"]
    assert ((site.users / "events.log").read_text(), site.starts()) == (
        before,
        Counter(["plain", "local", "node1", "node2"]),
    )
    assert not (b.pool.home / "log/ShadowLog").exists()

    (later := b.config_dir / "zzz").write_text("SCHEDD.SHADOW =\nSCHEDD.MAX_JOBS_RUNNING = nonsense(\n")
    assert "does not start" in rehearsal()["detail"]
    later.unlink()
    assert parsed(a.jobqueue("doctor", "--rehearse", "--json"))["error"]["code"] == "no-standby"
    b.shell(f"mount --bind /dev/null {shutil.which('bwrap')}")
    assert parsed(b.jobqueue("doctor", "--rehearse", "--json"))["error"]["code"] == "missing-tool"
    b.shell(f"umount {shutil.which('bwrap')}")
    assert rehearsal()["ok"]
