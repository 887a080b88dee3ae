"""The recorded spools and damaged logs, and small logs made to order."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import jobqueue
from jobqueue.spool.layout import sandbox_of

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "sample_spools"
RECORDINGS = sorted(path.parent.name for path in SAMPLES.glob("*/expected"))
BUSY, ROTATED = SAMPLES / "busy-25/spool", SAMPLES / "rotated-25/spool"
CASES = json.loads((ROOT / "tests/damage/cases.json").read_text())
BEFORE_ACCIDENT = "2026-12-25T17:30:23Z"
JOB = {"Owner": "physics1", "Cmd": "/bin/true", "Iwd": "/tmp"}

# sample_spools/README.md says why a live schedd's answer differs in these.
_LIVE_ONLY = {"servertime", "autoclusterid", "autoclusterattrs", "firstjobmatchdate", "jobsetid"}


def case_log(name):
    return (ROOT / f"tests/damage/logs/{name}.log").read_bytes()


CLEAN = case_log("clean")


def spool_with(directory, log):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "job_queue.log").write_bytes(log)
    (directory / "job_queue.log").chmod(0o600)
    shutil.copyfile(BUSY / "spool_version", directory / "spool_version")
    return directory


def stopped_copy(spool, directory):
    return Path(shutil.copytree(spool, directory, ignore=shutil.ignore_patterns(".schedd_address")))


def crashed_copy(spool, directory):
    """As it was recorded, with the address of a schedd that runs no more."""
    return Path(shutil.copytree(spool, directory))


def append(spool, data):
    with (spool / "job_queue.log").open("ab") as log:
        log.write(data)


def transaction(*lines, stamp=None):
    return ("105 \n" + "".join(f"{line}\n" for line in lines) + f"106 {f'# {stamp}' if stamp else ''}\n").encode()


def tree(directory):
    return {str(path.relative_to(directory)): path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def expected_ads(recording, name="condor_q.json"):
    listed = json.loads((SAMPLES / recording / "expected" / name).read_text() or "[]")
    return {f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in listed}


def comparable(ads):
    """Without what only a live schedd has."""
    found = {}
    for job, ad in ads.items():
        released_from_spooling = ad.get("LastHoldReasonCode") == 16 and ad["JobStatus"] != 5
        left_out = _LIVE_ONLY | ({"holdreason", "holdreasoncode"} if released_from_spooling else set())
        found[job] = {name.lower(): value for name, value in ad.items() if name.lower() not in left_out}
    return found


@contextmanager
def changing(spool):
    with jobqueue.Store.open(spool, create=True) as store, store.transaction() as tx:
        yield tx


def finish(tx, job):
    tx.start(job)
    tx.complete(job)


def submit_spooled(tx, spool):
    (job,) = tx.submit(JOB)
    (sandbox := spool / sandbox_of(*job)).mkdir(parents=True)
    (sandbox / "input").write_text(f"of {job}")
    tx.set(job, "Iwd", str(sandbox))
    return sandbox


def with_sandboxes(spool, count):
    """A store's spool, in which each job has a sandbox with one file."""
    with changing(spool) as tx:
        for _ in range(count):
            submit_spooled(tx, spool)
    return spool


def sandbox(spool, cluster):
    return spool / sandbox_of(cluster, 0)


def new_key(path):
    import pyrage

    identity = pyrage.x25519.Identity.generate()
    path.write_text(f"# created: 2026-12-25T17:30:00Z\n# public key: {identity.to_public()}\n{identity}\n")
    return path


def submit(store, key=None, payload=None, **attributes):
    with store.transaction() as tx:
        return tx.submit(JOB | attributes, key=key, payload=payload)[0]
