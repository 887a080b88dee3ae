"""Whether the master, the agent, the guard and the gate are at work on this host."""

import os
import subprocess
import time
from collections.abc import Iterator

from jobqueue.as_owner import owner_named, process_identity
from jobqueue.errors import RefusedError
from jobqueue_replay import protected
from jobqueue_replay.protected import Protection
from jobqueue_replay.repository.hosts import Check
from jobqueue_replay.repository.timeline import Head
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.mirroring.record import Record
from jobqueue_tools.protection import drop_in, ha_lock
from jobqueue_tools.protection.drop_in import AGENT, Choices
from jobqueue_tools.protection.in_force import InForce, in_force
from jobqueue_tools.readiness.checks import PROTECT_AGAIN, judged
from jobqueue_tools.safety.ownership import SILENCE_SECONDS

_GATE_SECONDS = 3
_OVERRIDDEN = f"take that setting out (`condor_config_val -verbose KNOB` names its file), and run `{PROTECT_AGAIN}`"


def daemon_checks(protection: Protection, head: Head | None, record: Record | None) -> Iterator[Check]:
    """A standby has a ``record``. A primary's ``head`` is there if the repository could be read."""
    master = Master(protection.spool)
    found, pid = in_force(master, protection.scripts), master.pid
    yield judged("master", f"it runs, as pid {pid}", not pid and "HTCondor is stopped", "systemctl start condor")
    yield judged("scripts", "they are as `protect` writes them", _stale_scripts(protection, master), PROTECT_AGAIN)
    if folder := protection.lock_folder:
        fault = ha_lock.why_not_in_force(folder, master)
        fix = _OVERRIDDEN if fault and fault.startswith("another file") else f"mount {folder}, writable for condor"
        yield judged("lock", f"both hosts take it in {folder}", fault, fix)
    if pid:
        yield _agent(protection, found, master, head, record)
        yield _guard(protection, found, master)
        yield _gate(protection, found, is_shut=bool(record) or not head)


def _stale_scripts(protection: Protection, master: Master) -> str | None:
    choices = Choices(**{name: getattr(protection, name) for name in Choices.__annotations__})
    files = drop_in.files_for(choices, protection.spool, master, drop_in.program_in(protection.scripts))
    stale = (path for path in drop_in.outdated(files) if path.parent == protection.scripts)
    return next((f"{path} is missing, changed, or older than your own hooks" for path in stale), None)


def _agent(protection: Protection, found: InForce, master: Master, head: Head | None, record: Record | None) -> Check:
    """Both times are this host's own."""
    good, log = "it is at work", protected.log_file(protection.spool)
    if found.no_agent:
        return judged("agent", good, found.no_agent, _OVERRIDDEN)
    if not (agents := master.agents()):
        return judged("agent", good, f"it is not running. See {log}", f"condor_on -subsystem {AGENT}")
    worked_at = record.caught_up_at if record else head.beat if head else None
    if worked_at is None or (record and record.trouble):  # the repository's own line tells why
        return judged("agent", "it runs", None, "")
    silence = time.time() - worked_at
    fault = silence > SILENCE_SECONDS and f"it has done nothing for {silence:.0f} s. See {log}"
    return judged("agent", good, fault, f"kill -KILL {agents[0]}; sleep 1; condor_on -subsystem {AGENT}")


def _guard(protection: Protection, found: InForce, master: Master) -> Check:
    good = "the master starts the schedd through it"
    if found.no_guard:
        return judged("guard", good, found.no_guard, _OVERRIDDEN)
    try:
        running = master.running_value("SCHEDD")
    except RefusedError as error:
        return judged("guard", good, f"the master cannot be asked: {error}", "systemctl restart condor")
    fault = running != str(protection.scripts / "guard") and f"the running master would start {running}"
    return judged("guard", good, fault, "condor_reconfig")


def _gate(protection: Protection, found: InForce, *, is_shut: bool) -> Check:
    if not protection.has_gate:
        return judged("gate", "JOBQUEUE_GATE has turned it off", None, "")
    if found.no_gate:
        return judged("gate", "", found.no_gate, _OVERRIDDEN if "sets" in found.no_gate else PROTECT_AGAIN)
    if not found.universes:
        return judged("gate", "beside a job router it proves nothing", None, "")
    if is_shut:
        return judged("gate", "it is configured", None, "")
    fault = not _lets_through(protection) and f"it has let nobody through in {_GATE_SECONDS} s, so no job starts"
    return judged(
        "gate", "it lets a job through", fault, f"see the agent's line, and {protected.log_file(protection.spool)}"
    )


def _lets_through(protection: Protection) -> bool:
    """Try the gate as an ordinary account, without the site's own hooks."""
    identity = process_identity(owner_named("nobody")) if os.geteuid() == 0 else {}
    command = ["/bin/sh", "-c", drop_in.gate_script(protected.gate_file(protection.spool))]
    try:
        return not subprocess.run(
            command, stdin=subprocess.DEVNULL, timeout=_GATE_SECONDS, cwd="/", env={}, **identity
        ).returncode
    except subprocess.TimeoutExpired:
        return False
