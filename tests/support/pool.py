"""A one-machine HTCondor pool on loopback. HTCondor takes no jobs from root, so under root it runs as 'pooluser'."""

import contextlib
import json
import os
import pwd
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

from tests.support.network import inside
from tests.support.processes import alive, descendants, free_port, started_with

TOOLS = Path(os.environ.get("JOBQUEUE_TEST_TOOLS", "/var/tmp/jobqueue-test-tools"))
USER = "pooluser"
WITH_SLOTS = "DAEMON_LIST = MASTER COLLECTOR SCHEDD NEGOTIATOR STARTD"
# A schedd that only loads its log and answers.
INERT = (
    "DAEMON_LIST = MASTER SCHEDD",
    "START_LOCAL_UNIVERSE = false",
    "START_SCHEDULER_UNIVERSE = false",
    "SCHEDD_ALLOW_LATE_MATERIALIZE = false",
    "GRIDMANAGER = /bin/false",
)

CONFIG = """\
RELEASE_DIR = {prefix}/usr
LIBEXEC = $(RELEASE_DIR)/libexec/condor
LOCAL_DIR = {home}
LOCK = $(LOCAL_DIR)/log
RUN = $(LOCAL_DIR)/log
LOCAL_CONFIG_DIR =
SEC_PASSWORD_DIRECTORY = $(LOCAL_DIR)/log
SEC_TOKEN_SYSTEM_DIRECTORY = $(LOCAL_DIR)/log
DAEMON_LIST = MASTER COLLECTOR SCHEDD
NETWORK_INTERFACE = 127.0.0.1
NETWORK_HOSTNAME = localhost
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:{port}
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
SENDMAIL = /bin/true
PREEN =
USE_SHARED_PORT = false
USE_PROCD = false
ENABLE_KERNEL_TUNING = false
BASE_CGROUP =
CREATE_CGROUP_WITHOUT_ROOT = false
STARTD_DETECT_GPUS =
RUNBENCHMARKS = false
DAGMAN_USE_STRICT = 0
UID_DOMAIN = example.org
TRUST_UID_DOMAIN = true
FILESYSTEM_DOMAIN = example.org
SCHEDD_NAME = ap1@example.org
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
CONDOR_IDS = {user.pw_uid}.{user.pw_gid}
QUEUE_SUPER_USERS = root condor {user.pw_name}
NUM_CPUS = 4
MEMORY = 8192
START = true
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
UPDATE_INTERVAL = 2
"""


class RefusedToStart(Exception):
    pass


def prefix_of(version):
    return TOOLS / f"htcondor-{version}"


def without_addresses(log):
    """A recorded log from which a schedd learns of nothing to connect to."""
    return re.sub(rb"(?m)^103 \S+ (\w*ClaimIds?|StartdIpAddr|DAG_Address|\w*RemotePool|StartdPrincipal) .*\n", b"", log)


def account():
    if os.geteuid() != 0:
        return pwd.getpwuid(os.geteuid())
    with contextlib.suppress(KeyError):
        return pwd.getpwnam(USER)
    # Tests run in several processes, so another one may be creating the account right now.
    subprocess.run(["flock", "/etc", "sh", "-c", f"id {USER} || useradd --system {USER}"], check=True)
    return pwd.getpwnam(USER)


class Pool:
    def __init__(self, version, home):
        self.version, self.prefix, self.home = version, prefix_of(version), Path(home)
        self.spool, self.user, self.master = self.home / "spool", account(), None
        self.log = self.spool / "job_queue.log"
        for folder in ("log", "execute", "bin", "work"):
            (self.home / folder).mkdir(parents=True, exist_ok=True)
        for tool in self.prefix.glob("usr/bin/condor_*"):
            (self.home / "bin" / tool.name).symlink_to(tool)
        self.work = self.home / "work"
        self.namespace, self.master_is_root, self.variables = None, False, {}
        self._hand_over(self.home)

    def _hand_over(self, path):
        if os.geteuid() == 0:
            # A standby may be replacing its files meanwhile.
            owner = ["-exec", "chown", "-hf", f"{self.user.pw_name}:", "{}", "+"]
            subprocess.run(["find", path, "-ignore_readdir_race", *owner], check=False)

    def _options(self):
        env = {
            "CONDOR_CONFIG": f"{self.home}/config",
            "PATH": f"{self.prefix}/usr/sbin:{self.home}/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "TZ": "UTC",
            **self.variables,
        }
        is_root = os.geteuid() == 0 and not self.namespace
        identity = {"user": self.user.pw_uid, "group": self.user.pw_gid} if is_root else {}
        return {"env": env, "cwd": self.work, **identity}

    def _inside(self):
        return inside(self.namespace, f"--setuid={self.user.pw_uid}", f"--setgid={self.user.pw_gid}", cwd=self.work)

    def run(self, *command, **options):
        return subprocess.run([*self._inside(), *command], **self._options(), **options)

    def output(self, *command, **options):
        done = self.run(*command, capture_output=True, encoding="utf-8", errors="surrogateescape", **options)
        assert done.returncode == 0, (command, done.stdout, done.stderr)
        return done.stdout

    def write(self, name, text):
        (self.work / name).write_text(text)
        (self.work / name).chmod(0o755)
        self._hand_over(self.work / name)

    def submit(self, description, *flags):
        """Returns the new cluster's number."""
        return int(self.output("condor_submit", "-terse", *flags, "-", input=description).partition(".")[0])

    def ads(self, *arguments):
        command = ("condor_q", "-allusers", "-json", *arguments)
        # A schedd answers nobody while it waits for a host that is gone, which can outlast one condor_q.
        first = self.run(*command, capture_output=True, encoding="utf-8", errors="surrogateescape")
        listed = json.loads((self.output(*command) if first.returncode else first.stdout) or "[]")
        return {f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in listed}

    def ids(self):
        listed = self.output("condor_q", "-allusers", "-af:j", "ProcId").splitlines()
        return [line.split()[0] for line in listed]

    def completed(self):
        """The jobs that history shows to have ended well, once for each time."""
        done = "JobStatus == 4 && ExitCode == 0"
        return sorted(
            line.split()[0] for line in self.output("condor_history", "-const", done, "-af:j", "Owner").splitlines()
        )

    def configure(self, *knobs):
        self.spool.mkdir(exist_ok=True)
        self._hand_over(self.spool)
        base = CONFIG.format(prefix=self.prefix, home=self.home, port=free_port(), user=self.user)
        (self.home / "config").write_text(base + "".join(f"{knob}\n" for knob in knobs))

    def start_master(self):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        prefix, options = self._inside(), self._options()
        if self.master_is_root:
            prefix, options = inside(self.namespace), {"env": options["env"], "cwd": self.work}
        self.master = subprocess.Popen([*prefix, "condor_master", "-f"], start_new_session=True, **quiet, **options)

    def start(self, *knobs, timeout=60):
        """Returns once the schedd answers."""
        self.configure(*knobs)
        logs, address = [self.home / "log/SchedLog", self.home / "log/MasterLog"], self.spool / ".schedd_address"
        for stale in (*logs, address):
            stale.unlink(missing_ok=True)
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self.start_master()
        deadline, said = time.monotonic() + timeout, ""
        while self.master.poll() is None and not re.search(r'ERROR "|The SCHEDD .* (died|exited)', said):
            if address.exists() and self.run("condor_q", "-totals", **quiet).returncode == 0:
                return self
            if time.monotonic() > deadline:
                self.crash()
                raise TimeoutError(said[-2000:])
            time.sleep(0.02)
            said = "".join(log.read_text(errors="replace") for log in reversed(logs) if log.exists())
        self.crash()
        raise RefusedToStart("\n".join(said.splitlines()[-6:]))

    def jobs_on(self, log):
        """The ids that a schedd lists when started on these bytes, or None if it refuses to."""
        shutil.rmtree(self.spool, ignore_errors=True)
        self.spool.mkdir()
        self.log.write_bytes(log)
        (self.spool / "spool_version").write_text("minimum compatible spool version 1\ncurrent spool version 1\n")
        try:
            return self.start(*INERT).ids()
        except RefusedToStart:
            return None
        finally:
            self.crash()

    def processes(self):
        """Known by their configuration, so that those of a master that has died are found too."""
        daemons = started_with(f"CONDOR_CONFIG={self.home}/config")
        return list({*daemons, *(child for pid in daemons for child in descendants(pid))})

    def stop(self):
        processes = self.processes()
        if self.master and self.master.poll() is None:
            # On a host of its own, it is a child of nsenter.
            os.kill(descendants(self.master.pid)[0] if self.namespace else self.master.pid, signal.SIGQUIT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.master.wait(60)
        self._kill(list(filter(alive, processes)))

    def crash(self):
        self._kill(self.processes())

    def _kill(self, processes):
        for sent in (signal.SIGSTOP, signal.SIGKILL):  # stopped first, so none reacts to another's death
            processes = {*processes, *(child for pid in processes for child in descendants(pid))}
            for pid in processes:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, sent)
        while any(map(alive, processes)):
            time.sleep(0.01)
        if self.master:
            self.master.wait()
