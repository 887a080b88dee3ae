"""A central manager with slots, and access points that share their users' files. Jobs write each start to a ledger."""

import json
import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from tests.support import cli
from tests.support.network import inside
from tests.support.pool import WITH_SLOTS
from tests.support.processes import eventually, free_port
from tests.support.spools import ROOT

JOB = """#!/bin/sh
echo "$1 $$" >> {users}/starts
until [ -e {users}/go.$1 ] || [ -e {users}/go ]; do sleep 0.5; done
echo "$1 $$" > result.$1
touch {users}/ended.$1
"""
EXECUTE_NODE = (
    WITH_SLOTS,
    "SCHEDD_NAME = unused@example.org",
    "USE_PROCD = true",
    "NUM_CPUS = 12",
    "STARTER_INITIAL_UPDATE_INTERVAL = 1",
    "STARTER_UPLOAD_TIMEOUT = 30",  # quicker reconnects, at the price of a restart if a schedd stalls for as long
)
ACCESS_POINT = ("DAEMON_LIST = MASTER SCHEDD", "DAGMAN_USER_LOG_SCAN_INTERVAL = 1", "RECONNECT_BACKOFF_CEILING = 2")
# What `submit_each_kind` gives: the jobs that are running once it returns, and all that will ever run.
RUNNING = ["factory0", "gap", "node2", "plain", "spooled"]
EACH_KIND = sorted([*RUNNING, "factory1", "node1", "node3"])


def description(name, extra="", count=1):
    return (
        f"executable = job.sh\narguments = {name}\nshould_transfer_files = YES\nlog = events.log\n"
        f"request_memory = 32\nrequest_disk = 1024\n{extra}\nqueue {count}\n"
    )


class AccessPoint:
    def __init__(self, site, pool, knobs):
        self.site, self.pool, self.spool, self.knobs = site, pool, pool.spool, knobs
        self.relocation, self.services = [], {}
        pool.work = site.users
        pool.configure(*knobs)

    def guard(self, *flags):
        """With the manual's own script, under a master that is root, as at a site."""
        self.pool.master_is_root = True
        script = (ROOT / "docs/examples/guarded-schedd").read_text()
        for old, new in {
            "/usr/bin/jobqueue guard": f"{cli.JOBQUEUE} guard {' '.join(flags)}",
            "/var/lib/condor/spool": self.spool,
            "/backup/ap1": self.site.repository,
            "/usr/sbin/condor_schedd": self.pool.prefix / "usr/sbin/condor_schedd",
            "/var/log/condor": self.pool.home / "log",
            "/etc/jobqueue-backup.env": self.pool.home / "backup.env",
        }.items():
            script = script.replace(old, str(new))
        settings = (f"{name}={value}\n" for name, value in os.environ.items() if name.startswith("AWS_"))
        (self.pool.home / "backup.env").write_text("".join(settings))
        (wrapper := self.pool.home / "guarded-schedd").write_text(script)
        wrapper.chmod(0o755)
        self.knobs += [f"SCHEDD = {wrapper}"]
        self.pool.configure(*self.knobs)

    def takes_over_from(self, other):
        self.relocation = [f"--map-path={other.pool.home}={self.pool.home}"]
        if other.pool.prefix != self.pool.prefix:
            self.relocation.append(f"--map-path={other.pool.prefix}={self.pool.prefix}")

    def start(self):
        self.pool.start(*self.knobs)

    def environment(self):
        names = {"SPOOL": self.spool, "REPO": self.site.repository, "RELOCATION": " ".join(self.relocation)}
        names |= {"JOBQUEUE_CONFIGS": self.pool.home / "config", "PATH": f"{Path(cli.JOBQUEUE).parent}:/usr/bin:/bin"}
        return os.environ | {name: str(value) for name, value in names.items()}

    def jobqueue(self, *arguments):
        command = [*inside(self.pool.namespace), cli.JOBQUEUE, *map(str, arguments)]
        return subprocess.run(command, env=self.environment(), capture_output=True, text=True)

    def start_service(self, name):
        words = {
            "backup": ["backup", self.spool, self.site.repository, "--follow"],
            "standby": ["standby", self.site.repository, self.spool, *self.relocation],
        }[name]
        self.services[name] = process = subprocess.Popen([cli.JOBQUEUE, *map(str, words)], env=self.environment())
        self.site.held.callback(process.wait)
        self.site.held.callback(process.kill)
        return process

    def follow(self, steps, **variables):
        """Of a runbook. Returns what jobqueue has printed."""
        printed = []
        for step in steps:
            if step.command == "systemctl start condor":
                self.start()
            elif step.command == "systemctl stop condor":
                self.pool.stop()
            elif step.command.startswith("condor_"):
                self.pool.output("sh", "-c", step.command)
            else:
                environment = self.environment() | {name: str(value) for name, value in variables.items()}
                command = [*inside(self.pool.namespace), "sh", "-c", step.command]
                done = subprocess.run(command, env=environment, capture_output=True, text=True)
                assert done.returncode == step.exit_code, (step, done.stdout, done.stderr)
                printed.append(done.stdout)
        return "".join(printed)

    def lose(self):
        """As in a power cut."""
        for process in self.services.values():
            process.send_signal(signal.SIGKILL)
        self.pool.crash()
        for process in self.services.values():
            process.wait()

    def wait_for_backup(self):
        """Of everything up to now, files too."""
        began = time.time()

        def is_saved():
            status = parsed(self.jobqueue("backups", "status", self.site.repository, "--json"))
            return status.get("ok") and time.time() - status["age_s"] > began + 1

        eventually(is_saved)

    def reconnected(self):
        log = self.pool.home / "log/ShadowLog"
        return log.read_text().count("Reconnect SUCCESS") if log.exists() else 0

    def statuses(self):
        return {job: ad["JobStatus"] for job, ad in self.pool.ads().items()}

    def wait_until_empty(self):
        with self.showing_its_queue():
            eventually(lambda: not self.statuses())

    @contextmanager
    def showing_its_queue(self):
        """If an assertion fails."""
        try:
            yield
        except AssertionError as error:
            left = self.pool.output("condor_q", "-af:j", "JobStatus", "Args", "JobCoolDownExpiration", "HoldReason")
            raise AssertionError(f"at {time.time():.0f}, these are left:\n{left}") from error


class Site:
    def __init__(self, manager, held, address=None, knobs=()):
        self.manager, self.held = manager, held
        self.users, self.repository = manager.work, str(manager.home / "backups/ap")
        manager.run("mkdir", "-p", self.repository, check=True)
        self.collector = f"{address}:9618" if address else f"127.0.0.1:{free_port()}"
        self.common = [f"COLLECTOR_HOST = {self.collector}", "SEC_USE_FAMILY_SESSION = false"]
        self.common += ["USE_SHARED_PORT = true", f"CONDOR_HOST = {address}"] if address else []
        manager.write("starts", "")
        manager.write("job.sh", JOB.format(users=self.users))
        manager.start(*self.common, *EXECUTE_NODE, *knobs, f"NETWORK_INTERFACE = {address or '127.0.0.1'}")

    def access_point(self, pool, address, *knobs):
        return AccessPoint(self, pool, [*self.common, *ACCESS_POINT, f"NETWORK_INTERFACE = {address}", *knobs])

    def starts(self):
        return Counter(line.split()[0] for line in (self.users / "starts").read_text().splitlines())

    def let_end(self, name=None):
        (self.users / (f"go.{name}" if name else "go")).touch()
        if name:
            eventually((self.users / f"ended.{name}").exists)

    def submit_dag(self, point):
        for node in (1, 2, 3):
            self.manager.write(f"node{node}.sub", description(f"node{node}"))
        nodes = "".join(f"JOB N{node} node{node}.sub\n" for node in (1, 2, 3))
        self.manager.write("d.dag", nodes + "PARENT N1 CHILD N2\nPARENT N2 CHILD N3\n")
        (self.users / "go.node1").touch()
        point.pool.output("condor_submit_dag", "d.dag")

    def submit_each_kind(self, point):
        point.pool.submit(description("plain"))
        point.pool.submit(description("gap"))
        point.pool.submit(description("spooled"), "-spool")
        self.manager.write("factory.sub", description("factory$(Process)", "max_materialize = 1", 2))
        point.pool.output("condor_submit", "factory.sub")
        self.submit_dag(point)
        self.wait_until_running(*RUNNING)

    def wait_until_running(self, *names):
        eventually(lambda: self.starts().keys() >= set(names))
        time.sleep(5)  # a startd learns a starter's address only with its first update

    def assert_each_ran_once(self, point, names=EACH_KIND, *, twice=(), without_output=()):
        """And that the output of each one's last start has arrived."""
        self.let_end()
        with point.showing_its_queue():
            eventually(lambda: set(point.statuses().values()) == {4} and self.starts().keys() >= set(names))
        point.pool.output("condor_transfer_data", "-all")
        assert self.starts() == Counter([*names, *twice, *without_output]), self.starts()
        last = {start.split()[0]: start for start in (self.users / "starts").read_text().splitlines()}
        for name, result in ((name, self.users / f"result.{name}") for name in names):
            assert eventually(lambda result=result: result.exists() and result.read_text(), 20) == f"{last[name]}\n"
        assert "EXITING WITH STATUS 0" in (self.users / "d.dag.dagman.out").read_text()


def parsed(done):
    return json.loads(done.stdout or "{}")
