"""Upgrade a pair that the last release has set up by its own runbook, while jobs run. It takes root.

python -m tests.upgrade.run

The steps are those of CHANGELOG.md. Then the primary is lost, and the jobs' ledger must have each start once.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.network import inside
from tests.support.processes import descendants, eventually
from tests.support.protected import protected_site
from tests.support.site import RUNNING, parsed
from tests.support.spools import ROOT

LAST_RELEASE = "ee4031e"


def install_last_release(home):
    archive = subprocess.run(["git", "-C", ROOT, "archive", LAST_RELEASE], check=True, capture_output=True).stdout
    (home / "source").mkdir()
    subprocess.run(["tar", "--extract", "--directory", home / "source"], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    subprocess.run([home / "bin/pip", "install", "--quiet", home / "source"], check=True)


class OldSetup:
    def __init__(self, point, release):
        self._point, self._release, self._services = point, release, []
        self._knob = point.config_dir / "50-guard.conf"
        # The last release looks the host's name up, and there is no DNS here.
        hosts = point.pool.home / "hosts"
        point.shell(f'echo "127.0.0.1 localhost $(hostname)" > {hosts}; mount --bind {hosts} /etc/hosts')

    def command(self, *words):
        return [*inside(self._point.pool.namespace), self._release / "bin/jobqueue", *words]

    def run(self, *words):
        subprocess.run(self.command(*words), env=self._point.environment(), check=True)

    def start_service(self, *words):
        self._services.append(subprocess.Popen(self.command(*words), env=self._point.environment()))

    def guard(self):
        pool, script = self._point.pool, (self._release / "source/docs/examples/guarded-schedd").read_text()
        for old, new in {
            "/opt/jobqueue": self._release,
            "/var/lib/condor/spool": pool.spool,
            "/backup/ap1": self._point.site.repository,
            "/usr/sbin/condor_schedd": pool.prefix / "usr/sbin/condor_schedd",
            "/var/log/condor": pool.home / "log",
        }.items():
            script = script.replace(old, str(new))
        (wrapper := pool.home / "guarded-schedd").write_text(script)
        wrapper.chmod(0o755)
        self._knob.write_text(f"SCHEDD = {wrapper}\n")

    def take_away(self):
        for service in self._services:
            os.kill(descendants(service.pid)[0], signal.SIGTERM)
            service.wait()
        self._knob.unlink()


def main(release):
    install_last_release(release)
    with protected_site(25) as (site, add_host):
        a, b = add_host(), add_host("SCHEDD_NAME = ap2@example.org")
        old_a, old_b, repository = OldSetup(a, release), OldSetup(b, release), site.repository
        a.start()
        a.pool.stop()
        old_a.run("backup", a.spool, repository)
        old_a.guard()
        old_a.start_service("backup", a.spool, repository, "--follow")
        a.start()
        standby = ["standby", repository, b.spool, relocation := f"--map-path={a.pool.home}={b.pool.home}"]
        old_b.run(*standby, "--once")
        old_b.guard()
        old_b.start_service(*standby)
        old_b.start_service("backup", b.spool, repository, "--follow")
        site.submit_each_kind(a)
        schedd = a.named("condor_schedd")

        for old in (old_a, old_b):
            old.take_away()
        a.protect(f"--map-path={b.pool.home}={a.pool.home}")
        b.pool.start_master()
        b.protect("--standby", relocation)
        eventually(b.is_standby)
        eventually(lambda: all(point.jobqueue("doctor").returncode == 0 for point in (b, a)))
        assert a.named("condor_schedd") == schedd

        a.cut_power()
        report = parsed(b.jobqueue("promote", "--assume-source-down", "--json"))
        assert (len(report["reconnected"]), report["held"], report["lost"]) == (len(RUNNING), [], []), report
        site.assert_each_ran_once(b)
    print("The pair was upgraded beside its running jobs, and failed over. Each job started once.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        Path(folder).chmod(0o755)
        main(Path(folder))
