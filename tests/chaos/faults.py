"""What happens to a protected pair, and what its administrator does about it."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from tests.support.cli import JOBQUEUE
from tests.support.network import inside
from tests.support.processes import descendants, eventually
from tests.support.site import parsed

RECONNECTING_SECONDS = 6
PLANNING_SECONDS = 2  # between a promotion's look at its clock and its report


class Faults:
    def __init__(self, site, primary, standby, workload, chance, flags):
        self._site, self._workload, self._chance, self._flags = site, workload, chance, flags
        self.primary, self.standby = primary, standby
        self.windows = []  # that promotions have reported as lost, each from when to when
        self.restarts = []  # spans in which a schedd stopped, to go on with all that it had committed
        self.running = []  # how many jobs each promotion has left to reconnect
        self.told = []
        workload.point = primary

    def tell(self, what):
        self.told.append(what)
        print(time.strftime("%T"), what, flush=True)

    def next_failover(self):
        """With whatever comes before it."""
        chance = self._chance
        if interlude := chance.choice([None, None, None, self._switchover, self._reboot, self._outage]):
            self._let_jobs_start()
            interlude()
        self._let_jobs_start()
        before = chance.choice(
            [None, self._stalled_agent, self._killed_agent, self._repository_away, self._repository_full]
        )
        with before() if before else nullcontext():
            time.sleep(chance.uniform(1, 4) if before else 0)
            come_back = chance.choice([self._power_cut, self._power_cut, self._cut_link])()
        with self._dead_file_server() if chance.random() < 0.15 else nullcontext():
            self._promote()
        time.sleep(chance.uniform(0, 3))
        come_back()
        eventually(self.standby.is_standby)

    def _let_jobs_start(self):
        """A fault on an idle pool proves nothing."""
        before = self._workload.starts()
        eventually(lambda: self._workload.starts() >= before + 3, 240)
        time.sleep(self._chance.uniform(0, 3))

    def _swap(self):
        self.primary, self.standby = self.standby, self.primary
        self._workload.point = self.primary

    def _promote(self):
        report = self._report_of_promotion()
        # It compares two clocks, so an administrator who knows of their difference allows for that.
        skew = sum(abs(float(point.pool.variables.get("CLOCK_SKEW", 0))) for point in (self.primary, self.standby))
        planned = os.stat(report["report_file"]).st_mtime
        self.windows.append((planned - report["window_s"] - skew - PLANNING_SECONDS, planned))
        counts = {name: len(report[name]) for name in ("reconnecting", "held", "lost")}
        self.running.append(counts["reconnecting"])
        self.tell(f"failover {counts}")
        self._swap()

    def _report_of_promotion(self):
        """The command's wait for slow reconnects is cut short, so that the next fault can meet those jobs too."""
        point, pattern = self.standby, "job_queue.log.promoted-*"
        earlier = set(point.spool.glob(pattern))
        command = [*inside(point.pool.namespace), JOBQUEUE, "promote", "--assume-source-down", *self._flags]
        with subprocess.Popen(command, env=point.environment(), stdout=subprocess.DEVNULL) as promotion:
            eventually(lambda: promotion.poll() is not None or point.answers())
            try:
                assert promotion.wait(RECONNECTING_SECONDS) in (0, 1)
            except subprocess.TimeoutExpired:
                for pid in descendants(promotion.pid):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGTERM)
        eventually(point.answers)
        (file,) = set(point.spool.glob(pattern)) - earlier
        return json.loads(file.read_text()) | {"report_file": file}

    def _switchover(self):
        began, done = time.time(), self.standby.jobqueue("switchover", "--json")
        if done.returncode == 3:
            self.tell(f"switchover refused: {parsed(done)['error']['message']}")
            return
        self.restarts.append((began, os.stat(parsed(done)["report_file"]).st_mtime))
        self.tell(f"switchover, which held {parsed(done)['held']}")
        self._swap()
        eventually(self.standby.is_standby)

    def _reboot(self):
        """Of both hosts, in either order."""
        self.tell("reboot")
        began, points = time.time(), self._chance.sample([self.primary, self.standby], 2)
        for point in points:
            point.cut_power()
        for point in points:
            self._boot(point)
            time.sleep(self._chance.uniform(0, 2))
        eventually(self.primary.answers)
        self.restarts.append((began, time.time()))  # a slot may start a job that it was given just before the cut
        eventually(self.standby.is_standby)

    def _outage(self):
        with self._chance.choice([self._repository_away, self._repository_full, self._killed_agent])():
            time.sleep(self._chance.uniform(2, 6))

    def _boot(self, point):
        skew = self._chance.choice([0, 0, 0, -600, 3600])
        skewed = {"PYTHONPATH": str(Path(__file__).with_name("skewed")), "CLOCK_SKEW": str(skew)}
        point.pool.variables = skewed if skew else {}
        if skew:
            self.tell(f"skewed clock {skew}")
        point.boot()

    def _power_cut(self):
        self.tell("power cut")
        (point := self.primary).cut_power()
        return lambda: self._boot(point)

    def _cut_link(self):
        self.tell("cut link")
        point, site = self.primary, self._site
        site.network.plug(point.pool.namespace, is_in=False)
        point.shell(f"mount -t tmpfs -o ro none {site.disk}")

        def mend():
            point.shell(f"umount {site.disk}")
            site.network.plug(point.pool.namespace, is_in=True)
            for pid in point.named("jobqueue"):
                os.kill(pid, signal.SIGCONT)

        return mend

    @contextmanager
    def _stalled_agent(self):
        self.tell("stalled agent")
        self.primary.stall_agent()
        yield

    @contextmanager
    def _killed_agent(self):
        self.tell("killed agent")
        for pid in self.primary.named("jobqueue"):
            os.kill(pid, signal.SIGKILL)
        yield

    @contextmanager
    def _repository_away(self):
        self.tell("repository away")
        away = Path(self._site.repository).rename(self._site.disk / "away")
        yield
        away.rename(self._site.repository)

    @contextmanager
    def _repository_full(self):
        self.tell("repository full")
        subprocess.run(["cp", "/dev/zero", filler := self._site.disk / "filler"], capture_output=True)
        yield
        filler.unlink()

    @contextmanager
    def _dead_file_server(self):
        """On the standby, whoever touches the users' files waits. The server is back when the schedd has to start."""
        self.tell("dead file server")
        point, options = self.standby, "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other"
        script = f"""exec 3<> /dev/fuse; mount -i -t fuse -o {options} none {self._site.users}; echo
            while grep -q 999 {point.spool}/spool_version; do sleep 0.05; done; umount --lazy -c {self._site.users}"""
        with subprocess.Popen([*inside(point.pool.namespace), "sh", "-ec", script], stdout=subprocess.PIPE) as server:
            assert server.stdout.readline()
            yield
