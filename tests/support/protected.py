"""A site whose access points are hosts of their own, with masters that are root, as ``protect`` finds them."""

import fcntl
import itertools
import os
import signal
import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.network import inside, network
from tests.support.pool import Pool
from tests.support.processes import eventually, name_of
from tests.support.s3 import s3_server
from tests.support.site import ACCESS_POINT, AccessPoint, Site, description, parsed
from tests.support.spools import new_key

SHORT_JOB = '#!/bin/sh\necho "$1" >> {users}/short-starts\nsleep "$2"\necho "$1" >> {users}/short-ends\n'


class Host(AccessPoint):
    def __init__(self, site, pool, *knobs):
        pool.namespace, address = site.network.add_host()
        pool.master_is_root = True
        site.held.callback(pool.crash)
        self.config_dir = pool.home / "etc/config.d"
        self.config_dir.mkdir(parents=True)
        own = [f"NETWORK_INTERFACE = {address}", f"LOCAL_CONFIG_DIR = {self.config_dir}"]
        own += ["PERIODIC_EXPR_INTERVAL = 2", "PERIODIC_EXPR_TIMESLICE = 1"]
        super().__init__(site, pool, [*site.common, *ACCESS_POINT, *own, *knobs])

    def environment(self):
        """An administrator's shell has no keys."""
        own = {name: value for name, value in super().environment().items() if not name.startswith("AWS_")}
        return own | self.pool.variables | {"KEYS": " ".join(self.site.keys), "AWS_EC2_METADATA_DISABLED": "true"}

    def shell(self, command):
        """As root on this host, with HTCondor's tools."""
        own = self.environment()
        own |= {
            "CONDOR_CONFIG": own["JOBQUEUE_CONFIGS"],
            "PATH": f"{own['PATH']}:/usr/sbin:{self.pool.home}/bin:{self.pool.prefix}/usr/sbin",
        }
        done = subprocess.run(
            [*inside(self.pool.namespace), "sh", "-ec", command], env=own, capture_output=True, text=True
        )
        assert done.returncode == 0, (command, done.stdout, done.stderr)

    def protect(self, *flags):
        done = self.jobqueue("protect", self.site.repository, *self.site.keys, *flags, "--json")
        assert done.returncode == 0, (done.stdout, done.stderr, self.said())
        return parsed(done)

    def said(self):
        log = self.pool.home / "log/JobQueueLog"
        return log.read_text() if log.exists() else ""

    def named(self, name):
        """The ids of its processes."""
        return [pid for pid in self.pool.processes() if name_of(pid) == name]

    def stall_agent(self):
        for pid in self.named("jobqueue"):
            os.kill(pid, signal.SIGSTOP)

    def cut_power(self):
        self.site.network.plug(self.pool.namespace, is_in=False)
        self.site.network.power_off(self.pool.namespace)
        self.pool.crash()

    def boot(self):
        self.site.network.power_on(self.pool.namespace)
        self.site.network.plug(self.pool.namespace, is_in=True)
        self.pool.start_master()

    def answers(self):
        return self.pool.run("condor_q", "-totals", capture_output=True).returncode == 0

    def is_standby(self):
        """One that has caught up."""
        standby = parsed(self.jobqueue("status", "--json")).get("standby")
        return bool(standby and standby["lag_s"] is not None and standby["lag_s"] < 3 and not standby["trouble"])

    def submit_short_jobs(self, count, seconds=1, extra=""):
        """They have no event logs, so only the gate can tell what became of them."""
        lines = f"executable = short.sh\narguments = $(Cluster).$(Process) {seconds}\nlog =\n{extra}"
        cluster = self.pool.submit(description("", lines, count))
        return [f"{cluster}.{proc}" for proc in range(count)]


class ProtectedSite(Site):
    def __init__(self, manager, held, *knobs):
        # One at a time on a machine. Their tests are in the group "site", so that no worker waits here.
        held.callback(os.close, lock := os.open("/run/jobqueue-site.lock", os.O_CREAT | os.O_WRONLY, 0o600))
        fcntl.flock(lock, fcntl.LOCK_EX)
        self.network, self.keys = held.enter_context(network()), []
        manager.namespace, self.address = self.network.add_host()
        held.callback(manager.crash)
        super().__init__(manager, held, self.address, knobs)
        manager.write("short.sh", SHORT_JOB.format(users=self.users))
        for name in ("short-starts", "short-ends"):
            manager.write(name, "")

    def use_small_disk(self):
        """For the repository. Call it before there are hosts, so that each has the mount."""
        self.disk = Path(self.repository).parent
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400M", "none", self.disk], check=True)
        self.held.callback(subprocess.run, ["umount", "--lazy", self.disk], check=True)

    def use_s3(self, home):
        self.held.enter_context(s3_server(home, self.manager.namespace, self.address))
        self.repository = "s3://backups/ap"
        self.use_keys(home)

    def use_keys(self, home):
        """Those of the S3 server that the environment names, and a new one for encryption."""
        settings = (f"{name}={value}\n" for name, value in os.environ.items() if name.startswith("AWS_"))
        (home / "s3.env").write_text("".join(settings))
        for secret in (home / "s3.env", new_key(home / "key")):
            secret.chmod(0o600)
        self.keys = [f"--key-file={home / 'key'}", f"--s3-keys={home / 's3.env'}"]

    def short(self, what="starts"):
        return Counter((self.users / f"short-{what}").read_text().split())

    def wait_for_short_jobs(self, count):
        """That many more."""
        before = self.short().total()
        eventually(lambda: self.short().total() >= before + count)


@contextmanager
def protected_site(version, *knobs):
    """For those that outlive a test's fixtures. Yields the site, and a function that adds a host."""
    with tempfile.TemporaryDirectory(prefix="pools-") as folder, ExitStack() as held:
        (home := Path(folder)).chmod(0o755)
        site, numbers = ProtectedSite(Pool(version, home / "0"), held, *knobs), itertools.count(1)
        yield site, lambda *own: Host(site, Pool(version, home / str(next(numbers))), *own)
