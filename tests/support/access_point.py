"""A stand-in for a schedd: it changes a spool and its users' event logs as a real one would, and no process runs."""

import getpass
import time
from contextlib import contextmanager

import jobqueue
from jobqueue.log import keys
from jobqueue.model import codes, kinds, review
from jobqueue.spool.layout import Spool
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_tools.protection.guard import require_current_timeline

EVENTS = {
    "submit": ("000", "Job submitted from host: <127.0.0.1:9618>"),
    "transfer": ("040", "Finished transferring files"),
    "execute": ("001", "Job executing on host: <127.0.0.1:9618>"),
    "terminate": ("005", "Job terminated.\n\t(1) Normal termination (return value 0)"),
    "abort": ("009", "Job was aborted.\n\tvia condor_rm"),
    "exception": ("007", "Shadow exception!\n\tgone\n\t0  -  Run Bytes Sent By Job\n\t0  -  Run Bytes Received By Job"),
    "hold": ("012", "Job was held.\n\tvia condor_hold\n\tCode 1 Subcode 0"),
}
ON_A_SLOT = {"JobLeaseDuration": 2400, "StartdIpAddr": "<127.0.0.1:9618>", "ClaimId": "secret"}


def event(name, cluster, *, hours=0):
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() + 2 + hours * 3600))
    return f"{EVENTS[name][0]} ({cluster:03}.000.000) {when} {EVENTS[name][1]}\n...\n"


class Schedd:
    """Jobs are known by their attribute Name, which no merge changes."""

    def __init__(self, transaction, home):
        self._tx, self._home = transaction, home

    def submit(self, name, *, has_log=True, **attributes):
        job = {"Name": name, "Owner": getpass.getuser(), "Cmd": "/bin/true", "Iwd": str(self._home)}
        job |= {"JobLeaseDuration": 2400}
        self._tx.submit(job | ({"UserLog": f"{name}.log"} if has_log else {}) | attributes)
        self._tell(name, "submit")

    def start(self, name):
        self._tx.start(job := self._job(name).id, "slot1@node1")
        for attribute, value in (ON_A_SLOT | {"LastJobLeaseRenewal": int(time.time())}).items():
            self._tx.set(job, attribute, value)
        self._tell(name, "execute")

    def finish(self, name):
        if self._job(name)["JobStatus"] == codes.IDLE:
            self.start(name)
        self._tell(name, "terminate")
        self._tx.complete(self._job(name).id)

    def remove(self, name):
        self._tell(name, "abort")
        self._tx.remove(self._job(name).id)

    def _job(self, name):
        (job,) = self._tx.jobs(f'Name == "{name}"')
        return job

    def _tell(self, name, what):
        if "UserLog" in (job := self._job(name)):
            with (self._home / job["UserLog"]).open("a") as log:
                log.write(event(what, job.id.cluster))


@contextmanager
def schedd_on(spool, *, crashes=False):
    """Its users' files lie beside the spool."""
    (address := spool / ".schedd_address").unlink(missing_ok=True)
    with jobqueue.Store.open(spool, create=True) as store, store.transaction() as tx:
        yield Schedd(tx, spool.parent)
    if crashes:
        address.touch()


def jobs_by_name(spool):
    if not (spool / "job_queue.log").exists():
        return {}
    with SpoolSource(Spool.at(spool)) as source:
        state = source.replay()[0].state
    jobs = map(state.job, keys.jobs_among(state.all_keys()))
    return {job.string("Name"): job for job in jobs if job.status not in codes.FINISHED}


def lets_a_schedd_start(spool, guarded_by=None):
    if not (spool / "job_queue.log").exists() or Spool.at(spool).fence:
        return False
    try:
        return not guarded_by or not require_current_timeline(
            Spool.at(spool), str(guarded_by), allow_unreachable=False, dry_run=True
        )
    except jobqueue.JobQueueError:
        return False


def would_start(job):
    """Now, or after its cool-down or its lease, without a person's word."""
    is_released_by_policy = job.raw("PeriodicRelease") and job.integer("HoldReasonCode") != codes.HOLD_BY_USER
    if job.status == codes.HELD:
        return bool(is_released_by_policy)
    return not review.waits(job) or (kinds.is_parallel(job) and job.status == codes.IDLE)


def able_to_start(spool, guarded_by=None):
    """The names of the jobs that a schedd would run there."""
    if not lets_a_schedd_start(spool, guarded_by):
        return set()
    return {name for name, job in jobs_by_name(spool).items() if would_start(job)}


def write_rescue(path, *, seconds_ago=0):
    path.write_text(time.strftime("# Created %m/%d/%Y %H:%M:%S UTC\nDONE a\n", time.gmtime(time.time() - seconds_ago)))
