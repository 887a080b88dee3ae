"""This host's own schedd, started on a promoted copy where it can write no other file and reach no other process."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from jobqueue import disk
from jobqueue.errors import RefusedError
from jobqueue.log import keys
from jobqueue.model import codes
from jobqueue.model.factories import unfinished_factories
from jobqueue.model.state import State
from jobqueue.model.table import JobTable
from jobqueue.spool.layout import Spool
from jobqueue.store.recovery import ensure_version_file
from jobqueue.text import counted, some_of, to_text
from jobqueue_replay.repository.hosts import Check
from jobqueue_replay.times import format_duration
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.protection.drop_in import WITHOUT_US
from jobqueue_tools.readiness.checks import judged
from jobqueue_tools.transfer.plan import Plan

_PATIENCE_SECONDS = 1800
# Enough for a schedd to change between accounts, and too little to mount anything.
_CAPABILITIES = ("SETUID", "SETGID", "CHOWN", "FOWNER", "DAC_OVERRIDE", "KILL")
_INSIDE = """"$1" -f & schedd=$!
until condor_q -totals > /dev/null 2>&1; do kill -0 $schedd || exit 1; sleep 0.1; done
echo up
condor_q -allusers -af:j JobStatus Owner
"""
_INERT = {
    **dict.fromkeys(("START_LOCAL_UNIVERSE", "START_SCHEDULER_UNIVERSE", "USE_SHARED_PORT", "USE_PROCD"), "false"),
    **dict.fromkeys(("ENABLE_IPV6", "BIND_ALL_INTERFACES"), "false"),
    **dict.fromkeys(("GRIDMANAGER", "MAIL", "SENDMAIL"), "/bin/false"),
    **dict.fromkeys(("FLOCK_TO", "CCB_ADDRESS", "SCHEDD_CRON_JOBLIST", "SCHEDD_HOST", "PER_JOB_HISTORY_DIR"), ""),
    **{f"SEC_{level}_AUTHENTICATION_METHODS": "FS" for level in ("DEFAULT", "READ", "CLIENT")},
    "NETWORK_INTERFACE": "127.0.0.1",
    "COLLECTOR_HOST": "127.0.0.1",
    "ALLOW_READ": "*",
    "PERIODIC_EXPR_INTERVAL": "0",
    "JOB_START_COUNT": "1",  # it begins a shadow for each running job
    "JOB_START_DELAY": "3600",
}


def require_sandbox() -> str:
    if not (program := shutil.which("bwrap")):
        raise RefusedError("a rehearsal needs a sandbox. Install bubblewrap", code="missing-tool")
    return program


def rehearse(spool: Spool, plan: Plan, planning_seconds: float) -> Check:
    with tempfile.TemporaryDirectory(prefix="jobqueue-rehearsal-") as folder:
        home = Path(folder)
        _write_copy(home, spool, plan)
        began = time.monotonic()
        with subprocess.Popen(
            _command(home, spool), env=_environment(home, spool), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as inside:
            assert inside.stdout
            first, seconds = to_text(inside.stdout.readline()), planning_seconds + time.monotonic() - began
            listing = to_text(inside.stdout.read())
        if first.startswith("bwrap:"):
            raise RefusedError(f"no sandbox can be made here: {first.strip()}", code="missing-tool")
        fault = _last_words(home, listing) if inside.returncode else _difference(plan.queue, listing)
    lease = min(plan.outcomes.reconnecting.values(), default=None)
    times = f"in {format_duration(seconds)}" + (
        f", and the shortest lease has {format_duration(lease)} left" if lease else ""
    )
    if not fault and lease and seconds > lease:
        return judged("rehearsal", "", f"the schedd answers only {times}", "raise JOB_DEFAULT_LEASE_DURATION")
    good = f"this host's schedd has loaded the same {counted(plan.manifest.jobs, 'job')} {times}"
    return judged(
        "rehearsal", good, fault, "`jobqueue check` tells of the log. Otherwise, try this HTCondor's configuration"
    )


def _write_copy(home: Path, spool: Spool, plan: Plan) -> None:
    """Only the log. The jobs' files stay where they are, and can only be read."""
    for folder in (home, home / "spool", home / "log"):
        folder.mkdir(exist_ok=True)
        disk.set_access(folder, disk.Access.inside(spool.directory, 0o755))
    copy = Spool.at(home / "spool")
    disk.write_file(
        copy.log, plan.queue.compacted(1, plan.manifest.position.birth), disk.Access.inside(spool.directory)
    )
    ensure_version_file(copy)
    # There is no DNS inside.
    (home / "hosts").write_text(f"127.0.0.1 {spool.settings.knobs['FULL_HOSTNAME']} {os.uname().nodename} localhost\n")
    (home / "hosts").chmod(0o644)


def _command(home: Path, spool: Spool) -> list[str]:
    site = Master(spool).values("MASTER", ["SBIN", "LOCK", "RUN"], WITHOUT_US)
    # Sockets and pipes work on a file system that is read-only.
    hidden = sorted(
        {os.path.realpath(folder) for folder in ("/run", site["LOCK"], site["RUN"]) if os.path.isdir(folder)}
    )
    return [
        *("timeout", "--signal=KILL", str(_PATIENCE_SECONDS), require_sandbox()),
        *("--unshare-net", "--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session"),
        *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys"),
        *(word for folder in hidden for word in ("--tmpfs", folder)),
        *("--bind", str(home), str(home), "--ro-bind", str(home / "hosts"), os.path.realpath("/etc/hosts")),
        *("--cap-drop", "ALL", *(word for one in _CAPABILITIES for word in ("--cap-add", f"CAP_{one}"))),
        *("bash", "-c", _INSIDE, "bash", f"{site['SBIN']}/condor_schedd"),  # sh would drop variables with a dot
    ]


def _environment(home: Path, spool: Spool) -> dict[str, str]:
    places = {
        **dict.fromkeys(("LOG", "LOCK", "RUN", "FS_LOCAL_DIR", "LOCAL_DISK_LOCK_DIR"), "log"),
        "LOCAL_UNIV_EXECUTE": "spool/local_univ_execute",  # which a schedd empties
        "SPOOL": "spool",
        "JOB_QUEUE_LOG": "spool/job_queue.log",
        "HISTORY": "spool/history",
        "SCHEDD_LOG": "log/SchedLog",
        "SHADOW_LOG": "log/ShadowLog",
        "SCHEDD_ADDRESS_FILE": "log/address",
        "SCHEDD_SUPER_ADDRESS_FILE": "log/super-address",
        "SCHEDD_DAEMON_AD_FILE": "log/ad",
    }
    knobs = _INERT | {knob: str(home / place) for knob, place in places.items()}
    return {
        "PATH": f"{spool.settings.knobs['BIN']}:{os.defpath}",
        "CONDOR_CONFIG": Master(spool).configuration,
        **WITHOUT_US,
        **{f"_CONDOR_{prefix}{knob}": value for knob, value in knobs.items() for prefix in ("", "SCHEDD.")},
    }


def _last_words(home: Path, printed: str) -> str:
    log = home / "log/SchedLog"
    lines = (to_text(log.read_bytes()) if log.exists() else printed).strip().splitlines()
    return f"the schedd does not start: {next((line for line in lines if 'ERROR' in line), ' '.join(lines[-1:]))}"


def _difference(queue: State, listing: str) -> str | None:
    """A schedd makes running jobs idle, sends finished ones to history, and lets factories go on."""
    rows = (line.split(None, 2) for line in listing.splitlines())
    theirs = {keys.of_job(row[0]): row[1:] for row in rows if len(row) == 3 and keys.is_id(row[0])}
    everyone, making = JobTable(queue), {factory.cluster for factory in unfinished_factories(queue)}
    jobs = everyone.without_status(*codes.FINISHED)
    ours = dict(zip(jobs.keys, zip(*jobs.integers("JobStatus"), *jobs.strings("Owner"), strict=True), strict=True))
    differences = {
        "drops": ours.keys() - theirs.keys(),
        "adds": {key for key in theirs.keys() - set(everyone.keys) if keys.cluster_number(key) not in making},
        "has another owner or status for": {
            key
            for key, (status, owner) in ours.items()
            if key in theirs
            if theirs[key][1] != owner or (status not in codes.WITH_PROCESS and theirs[key][0] != str(status))
        },
    }
    told = "; ".join(f"{what} {some_of(keys.ids(some))}" for what, some in differences.items() if some)
    return f"this host's schedd {told}" if told else None
