"""Two hosts with a few spools and one repository, on which an administrator gives random commands.

Some commands are killed half-way. The jobs' own ledger is the judge. The administrator never vouches for what is false.
"""

import itertools
import os
import random
from contextlib import suppress

import jobqueue
import jobqueue_tools as tools
from jobqueue import disk
from jobqueue.model import codes, kinds, review
from jobqueue.spool.fence import Kind
from jobqueue.spool.layout import Spool
from jobqueue_tools.protection.guard import promote_if_standby, require_current_timeline
from jobqueue_tools.transfer.options import Inquiry
from tests.support.access_point import able_to_start, jobs_by_name, lets_a_schedd_start, schedd_on, would_start
from tests.support.simulated_disk import STEPS

HOSTS, SPOOLS_EACH = ("east", "west"), 3
STOPPED = {"assume_stopped": True}  # no schedd runs while a command does


class World:
    def __init__(self, root, seed, monkeypatch):
        self.root, self.repository, self.chance, self.story = root, root / "repository", random.Random(seed), []
        self.spools = [root / f"{host}-{number}" for host in HOSTS for number in range(SPOOLS_EACH)]
        self.host, self.snapshots, self.guarded = HOSTS[0], [], set()
        self.submitted, self.started, self.ended, self.removed = set(), set(), set(), set()
        self.named = set()  # as lost, or as being in a window that may be
        self.backed_up, self.was_cut_off = set(), False
        self._names, uname = (f"job{number}" for number in itertools.count()), os.uname()
        monkeypatch.setattr(os, "uname", lambda: os.uname_result((uname[0], self.host, *uname[2:])))
        with schedd_on(self.spools[0]) as schedd:
            for _ in range(6):
                self._submit(schedd)
        self.birth = self._birth(self.spools[0])
        # Nothing can shut out a spool on another host that has no guard.
        tools.backup(self.spools[0], self.repository)
        self.guarded, self.backed_up = {self.spools[0]}, set(self.submitted)

    def step(self):
        weights = {self.work: 7, self.back_up: 4, self.snapshot: 1, self.stand_by: 3, self.promote: 4, self.restore: 5}
        weights |= {self.migrate: 2, self.merge: 3, self.split: 2, self.repair: 1, self.undelete: 1, self.fence: 1}
        weights |= {self.unfence: 3, self.review: 3, self.lose_log: 1}
        self.chance.choices(list(weights), list(weights.values()))[0]()
        self.check()

    def check(self):
        able = [self._able(spool) for spool in self.spools]
        for one, other in itertools.combinations(able, 2):
            self._require(not one & other, f"{one & other} can start from two copies")
        for spool, names in zip(self.spools, able, strict=True):
            jobs = jobs_by_name(spool) if names else {}
            is_idle = {name for name in names if jobs[name].status == codes.IDLE}
            again = (names & self.ended) | (is_idle & self.started)
            self._require(not again, f"{again} would run again in {spool.name}")
        if not self.was_cut_off:
            kept = set().union(*(jobs_by_name(spool) for spool in self.spools if self._counts(spool)))
            gone = self.submitted - self.ended - self.removed - self.named - kept
            self._require(not gone, f"{gone} are in no copy that counts, and were not named")

    # What the schedds do

    def work(self):
        if not (spool := self._pick(lambda one: lets_a_schedd_start(one))):
            return
        if spool in self.guarded:
            guard = {"allow_unreachable": False, "dry_run": False}
            if self._give(require_current_timeline, Spool.at(spool), str(self.repository), **guard) is None:
                return
        jobs = {name: job for name, job in jobs_by_name(spool).items() if would_start(job)}
        crashes = self.chance.random() < 0.5
        with schedd_on(spool, crashes=crashes) as schedd:
            did = [self._submit(schedd)]
            for name in self.chance.sample(sorted(jobs), min(len(jobs), 1)):
                is_idle = jobs[name].status == codes.IDLE
                what = self.chance.choice(["start", "finish", "finish", "remove"] if is_idle else ["finish"])
                getattr(schedd, what)(name)
                {"start": self.started, "finish": self.ended, "remove": self.removed}[what].add(name)
                did.append(f"{what} {name}")
        self.story.append(f"a schedd on {spool.name}: submit {', '.join(did)}{', and crash' * crashes}")

    def _submit(self, schedd):
        self.submitted.add(name := next(self._names))
        schedd.submit(name, has_log=(has_log := self.chance.random() < 0.6))
        return name + " without a log" * (not has_log)

    # What the administrator does

    def back_up(self):
        if (spool := self._pick(self._has_the_queue)) and self._give(tools.backup, spool, self.repository):
            self.guarded.add(spool)
            self.backed_up |= jobs_by_name(spool).keys()

    def snapshot(self):
        if spool := self._pick(self._has_the_queue):
            file = self.root / f"snapshot-{len(self.snapshots)}.tar.zst"
            self.snapshots += [file] if self._give(tools.snapshot, spool, file) else []

    def stand_by(self):
        spool = self._pick(lambda one: not self._counts(one) and (self._is_vacant(one) or self._has_the_queue(one)))
        if spool:
            self._give(tools.standby, self.repository, spool, once=True)
            self.guarded |= {spool} if Spool.at(spool).is_standby else set()

    def promote(self):
        if not (spool := self._pick(lambda one: Spool.at(one).is_standby)):
            return
        if self.chance.random() < 0.3:
            self._take_over(promote_if_standby, spool, None, str(self.repository), Inquiry(), dry_run=False)
        else:
            self._take_over(tools.promote, spool, assume_source_down=self._others_are_down(spool))

    def restore(self):
        if (spool := self._pick(self._is_vacant)) and (source := self._source()):
            keep = {"retire_source": False} if self.chance.random() < 0.15 else {}
            self._take_over(tools.restore, source, spool, **STOPPED, **keep)

    def lose_log(self):
        if spool := self._pick(lambda one: one in self.guarded and self._counts(one) and self._has_the_queue(one)):
            log = spool / "job_queue.log"
            self.story.append(f"{spool.name} loses its log")
            self.named |= jobs_by_name(spool).keys() - self.backed_up  # nothing is left to name them by
            log.rename(aside := self.root / "lost-log")
            source = self.chance.choice([self.repository, *self.snapshots[-1:]])
            self._take_over(tools.restore, source, spool, **STOPPED)
            if not log.exists():
                self.story.append("the log is found again")
                aside.rename(log)

    def migrate(self):
        if (spool := self._pick(jobs_by_name)) and (there := self._pick_here(self._is_vacant)):
            self._take_over(tools.migrate, spool, there, retire_source=self.chance.random() < 0.8, **STOPPED)

    def merge(self):
        if (there := self._pick(self._can_take_jobs)) and (source := self._source()) not in (None, there):
            self._take_over(tools.merge, source, there, assume_source_down=self._others_are_down(None), **STOPPED)

    def split(self):
        if (spool := self._pick(jobs_by_name)) and (there := self._pick_here(self._can_take_jobs)) not in (None, spool):
            name = self.chance.choice(sorted(jobs_by_name(spool)))
            self._take_over(tools.split, spool, there, constraint=f'Name == "{name}"', **STOPPED)

    def repair(self):
        if (spool := self._pick(jobs_by_name)) and (there := self._pick_here(lambda one: not one.exists())):
            self._give(tools.repair, spool, output=there, **STOPPED)

    def undelete(self):
        if spool := self._pick(self._has_the_queue):
            source = self.chance.choice([None, self.repository, *self.snapshots[-1:]])
            before = jobs_by_name(spool).keys()
            self._give(tools.undelete, spool, constraint="true", backup=source, release=True, **STOPPED)
            self.started -= jobs_by_name(spool).keys() - before

    def fence(self):
        if spool := self._pick(jobs_by_name):
            self._give(tools.fence, spool)

    def unfence(self):
        if spool := self._pick(lambda one: Spool.at(one).fence):
            self._take_over(tools.unfence, spool, assume_source_down=self._others_are_down(spool))

    def review(self):
        if spool := self._pick(lambda one: any(map(review.waits, jobs_by_name(one).values()))):
            names = {name for name, job in jobs_by_name(spool).items() if not kinds.has_process(job.status, 0)}
            for some, verb in ((names & self.ended, "finished"), (names - self.ended - self.started, "rerun")):
                constraint = " || ".join(f'Name == "{name}"' for name in sorted(some)) or "false"
                self._give(tools.review, spool, constraint=constraint, **{verb: True}, **STOPPED)

    # Giving a command

    def _take_over(self, command, *arguments, **options):
        report = self._give(command, *arguments, **options)
        report = getattr(report, "takeover", report)
        if getattr(report, "window_s", None):
            # It has said that what came after its copy may be lost.
            had = {*jobs_by_name(self.root / os.path.basename(report.destination))}
            self.named |= (
                self.submitted - had
                if self._is_older_than_the_backup(arguments[0])
                else self.submitted - self.backed_up
            )

    def _is_older_than_the_backup(self, source):
        return source != self.repository and not (source in self.spools and source in self.guarded)

    def _give(self, command, *arguments, **options):
        """Returns its report, or None if it refused. A command that is killed is usually given again."""
        words = [getattr(one, "name", one) for one in arguments if not isinstance(one, Inquiry | Spool)]
        self.story.append(f"on {self.host}: {command.__name__} {words} {options}")
        if self.chance.random() < 0.2 and self._was_cut_off(lambda: command(*arguments, **options)):
            self.was_cut_off = True
            self.check()
            if self.chance.random() < 0.3:
                return None
        try:
            report = command(*arguments, **options)
        except jobqueue.JobQueueError as error:
            self.story[-1] += f" -> {error.code}"
            return None
        told = {name: getattr(getattr(report, "takeover", report), name, None) for name in _TOLD}
        self.story[-1] += f" -> { {name: value for name, value in told.items() if value} }"
        return report

    def _was_cut_off(self, work):
        """It runs in a process of its own, which ends before one of its steps on the disk."""
        left = itertools.count(self.chance.randrange(60), -1)
        if not (pid := os.fork()):
            for name in STEPS:
                setattr(disk, name, _or_die(getattr(disk, name), left))
            try:
                with suppress(jobqueue.JobQueueError):
                    work()
            finally:
                os._exit(0)
        was_killed = bool(os.waitpid(pid, 0)[1])
        self.story[-1] += f", killed after {next(left)} steps" if was_killed else ", without reading its report"
        return True

    # Choosing

    def _pick(self, fits):
        """The command is then given on that spool's host."""
        if spools := [spool for spool in self.spools if fits(spool)]:
            self.host = _host_of(spool := self.chance.choice(spools))
            return spool
        return None

    def _pick_here(self, fits):
        return self._pick(lambda one, host=self.host: _host_of(one) == host and fits(one))

    def _source(self):
        here = [one for one in self.spools if _host_of(one) == self.host and jobs_by_name(one)]
        return self.chance.choice([self.repository, self.repository, *self.snapshots[-2:], *here])

    def _is_vacant(self, spool):
        return not (spool / "job_queue.log").exists() and not Spool.at(spool).fence

    def _can_take_jobs(self, spool):
        return self._is_vacant(spool) or (self._counts(spool) and not self._has_the_queue(spool))

    def _has_the_queue(self, spool):
        """The one that is backed up. A merge into a new spool makes another."""
        return (spool / "job_queue.log").exists() and self._birth(spool) == self.birth

    def _birth(self, spool):
        with Spool.at(spool).open_log() as log:
            return log.birth, log.identity.queue

    def _able(self, spool):
        return self._on_its_host(spool, able_to_start)

    def _counts(self, spool):
        """Would a schedd start there, once an administrator's own fence is lifted?"""
        if fence := Spool.at(spool).fence:
            return fence.kind is Kind.MANUAL
        return self._on_its_host(spool, lets_a_schedd_start)

    def _on_its_host(self, spool, ask):
        here, self.host = self.host, _host_of(spool)
        try:
            return ask(spool, self.repository if spool in self.guarded and self._has_the_queue(spool) else None)
        finally:
            self.host = here

    def _others_are_down(self, own):
        """The host of a guarded spool may come back, and the guard then decides."""
        unguarded = (
            one for one in self.spools if one != own and not (one in self.guarded and self._has_the_queue(one))
        )
        return not any(self._counts(one) for one in unguarded)

    def _require(self, holds, complaint):
        assert holds, "\n".join([complaint, *self.story])


_TOLD = ("lives_at", "held", "lost", "window_s", "shut_out")


def _host_of(spool):
    return spool.name.partition("-")[0]


def _or_die(step, left):
    return lambda *arguments: step(*arguments) if next(left) else os._exit(9)
