"""The bundle and the packages install where there is no network and no compiler."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import jobqueue
from tests.support.network import inside, network
from tests.support.pool import WITH_SLOTS, Pool, prefix_of
from tests.support.processes import eventually, name_of
from tests.support.spools import ROOT, new_key

pytestmark = [
    pytest.mark.skipif(
        os.geteuid() != 0 or not shutil.which("rpmbuild") or not (prefix_of(25) / ".ready").exists(),
        reason="needs root, and what `make test-schedd` installs",
    ),
    pytest.mark.xdist_group("installing"),
]
EXTRAS = "import psycopg, pyarrow.parquet, pyrage, s3fs"
HOME = f"/usr/lib/jobqueue/{jobqueue.__version__}"


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    yield Path(output(ROOT / "tools/bundle/build", sys.executable, folder).strip())
    shutil.rmtree(folder)


def package(bundle, kind, release=1):
    build = [ROOT / "tools/packages/build", sys.executable, bundle, bundle.parent, kind]
    return output(*build, env=os.environ | {"RELEASE": str(release)}).strip()


@pytest.fixture
def host(new_pool_home):
    """One whose /usr, /etc and package databases are thrown away afterwards. It reaches no other."""
    with network() as hosts:
        pool = Pool(25, new_pool_home)
        pool.namespace, _ = hosts.add_host()
        pool.master_is_root = True
        (layers := pool.home / "layers").mkdir()
        succeeds(pool, f"mount -t tmpfs -o mode=755 none {layers}")
        for number, folder in enumerate(("/usr", "/etc", "/var/lib", "/var/log", "/var/cache")):
            options = f"lowerdir={folder},upperdir={layers}/{number},workdir={layers}/work{number}"
            succeeds(
                pool, f"mkdir {layers}/{number} {layers}/work{number}; mount -t overlay -o {options} none {folder}"
            )
        yield pool
        pool.crash()


@pytest.fixture
def new_pool_home():
    with tempfile.TemporaryDirectory(prefix="pools-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder, "0")


def shell(pool, command):
    environment = {"PATH": f"/usr/sbin:/usr/bin:{pool.home}/bin", "HOME": str(pool.home)}
    environment |= {"CONDOR_CONFIG": str(config)} if (config := pool.home / "config").exists() else {}
    return subprocess.run(
        [*inside(pool.namespace), "sh", "-ec", command], env=environment, capture_output=True, text=True
    )


def succeeds(pool, command):
    done = shell(pool, command)
    assert done.returncode == 0, (command, done.stdout, done.stderr)
    return done.stdout


def test_the_deb_from_installing_to_removal(bundle, host):
    def agents():
        return [pid for pid in host.processes() if name_of(pid) == "jobqueue"]

    def starts():
        return sorted((host.work / "starts").read_text().split())

    (config := host.home / "etc/config.d").mkdir(parents=True)
    host.write("starts", "")
    host.write("job.sh", f"#!/bin/sh\necho $1 >> {host.work}/starts\nuntil [ -e {host.work}/go ]; do sleep 0.2; done\n")
    host.start(WITH_SLOTS, f"LOCAL_CONFIG_DIR = {config}")
    host.submit("executable = job.sh\narguments = running\nqueue\n")

    succeeds(host, f"dpkg --install {package(bundle, 'deb')}; dpkg --verify jobqueue")
    assert succeeds(host, f"cd {host.home}/layers/1; ls") == ""  # nothing in /etc
    samples = "/usr/share/doc/jobqueue/sample_spools"
    assert host.output("jobqueue", "q", f"{samples}/busy-25/spool", "5.0", "-af", "RequestMemory") == "2048\n"
    assert host.output("env", "_JOBQUEUE_COMPLETE=complete_bash", "COMP_WORDS=j doc", "COMP_CWORD=1", "jobqueue")
    page = shell(host, "zcat /usr/share/man/man1/jobqueue.1.gz | groff -man -ww -Tascii -P-cbou")
    assert ("jobqueue protect [OPTIONS]" in page.stdout, page.stderr) == (True, "")
    succeeds(host, f"{HOME}-1/bin/python -B -c '{EXTRAS}'")

    succeeds(host, f"mkdir {host.home}/backup; jobqueue protect {host.home}/backup")
    eventually(lambda: starts() == ["running"])
    newer, (agent, *_) = package(bundle, "deb", release=2), sorted(agents())
    os.kill(agent, signal.SIGSTOP)
    host.submit("executable = job.sh\narguments = gated\nqueue\n")
    eventually(lambda: "gate" in map(name_of, host.processes()))
    succeeds(host, f"dpkg --install {newer}")
    assert (starts(), succeeds(host, "ls -d /usr/lib/jobqueue/*")) == (["running"], f"{HOME}-2\n")
    os.kill(agent, signal.SIGCONT)
    eventually(lambda: starts() == ["gated", "running"])
    eventually(lambda: f"{HOME}-2/" in succeeds(host, "cat /proc/[0-9]*/cmdline || true"))
    assert "has been installed" in (host.home / "log/JobQueueLog").read_text()
    host.write("go", "")
    eventually(lambda: host.completed() == ["1.0", "2.0"])
    assert starts() == ["gated", "running"]
    eventually(lambda: shell(host, "jobqueue backups status --max-age 10s").returncode == 0)

    refused = shell(host, "dpkg --remove jobqueue")
    assert (refused.returncode, "jobqueue protect --off" in refused.stderr) == (1, True)
    succeeds(host, "jobqueue protect --off; dpkg --purge jobqueue")
    assert succeeds(host, f"find {host.home}/layers/0 -path '*jobqueue*'") == ""


def test_the_rpm_as_far_as_debian_can_try_it(bundle, host):
    """Its Python is not here, so nothing of jobqueue runs."""
    rpm = package(bundle, "rpm")
    assert "python3.12" in output("rpm", "--query", "--requires", "--package", rpm).split()
    assert "python3.12 is needed" in shell(host, f"rpm --install {rpm}").stderr
    succeeds(host, f"rpm --install --nodeps {rpm}; rpm --verify --nodeps jobqueue")
    assert succeeds(host, f"ls {HOME}-1/lib/python3.12/site-packages/pydantic_core").count("cpython-312") == 1
    succeeds(host, "mkdir -p /etc/condor/config.d; touch /etc/condor/config.d/zz-jobqueue.conf")
    assert "jobqueue protect --off" in shell(host, "rpm --erase jobqueue").stderr
    succeeds(host, "test -L /usr/bin/jobqueue; rm /etc/condor/config.d/zz-jobqueue.conf; rpm --erase jobqueue")
    assert succeeds(host, f"find {host.home}/layers/0 -path '*jobqueue*'") == ""


def test_the_bundle(bundle, tmp_path):
    def offline(*command):
        options = {"env": {"PATH": str(programs), "JOBQUEUE_CONFIGS": ""}, "cwd": folder, "capture_output": True}
        return subprocess.run([shutil.which("unshare"), "--net", *command], text=True, **options)

    output("tar", "--extract", "--file", bundle, "--directory", tmp_path)
    (folder,), programs, prefix = tmp_path.glob("jobqueue-*/"), tmp_path / "bin", tmp_path / "opt"
    programs.mkdir()
    (programs / "dirname").symlink_to(shutil.which("dirname"))
    assert "dnf install python3.12" in offline("./install", prefix).stderr
    (programs / "python3").symlink_to(os.path.realpath(sys.executable))
    for _ in ("install", "upgrade"):
        done = offline("./install", prefix)
        assert done.returncode == 0, done.stderr

    command, spool, key = prefix / "bin/jobqueue", "sample_spools/busy-25/spool", new_key(tmp_path / "key")
    assert offline(prefix / "bin/python", "-c", EXTRAS).returncode == 0
    assert offline(command, "snapshot", spool, "copy.age", "--key-file", key).returncode == 0
    assert offline(command, "q", "copy.age", "--key-file", key, "5.0", "-af", "RequestMemory").stdout == "2048\n"
    assert offline(command, "report", spool, "report.html").returncode == 0
