"""Whether the configuration on the disk still has the guard, the agent and the gate. A later file can override them."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from jobqueue.model import codes
from jobqueue_tools.daemons.master import Master
from jobqueue_tools.protection.drop_in import AGENT, HOOK, KEYWORD


class InForce(NamedTuple):
    """The first three each say why that part is not in force, if it is not."""

    no_guard: str | None
    no_agent: str | None
    no_gate: str | None
    universes: list[int]  # that the gate covers

    @property
    def faults(self) -> list[str]:
        return list(filter(None, (self.no_guard, self.no_agent, self.no_gate)))


def in_force(master: Master, scripts: Path) -> InForce:
    ours = {"SHADOW_JOB_HOOK_KEYWORD": KEYWORD, KEYWORD + HOOK: str(scripts / "gate")}
    found = master.values("MASTER", ["SCHEDD", "DAEMON_LIST"]) | master.values("SHADOW", ours)
    daemons = found["DAEMON_LIST"].upper().replace(",", " ").split()
    overridden = (f"another file sets {knob} to {found[knob]!r}" for knob in ours if found[knob] != ours[knob])
    no_gate = next(overridden, None) or _why_skipped(scripts / "gate")
    # A job router takes idle jobs away without a shadow.
    universes = [] if no_gate or "JOB_ROUTER" in daemons else [codes.VANILLA, codes.JAVA, codes.VM]
    return InForce(
        None if found["SCHEDD"] == str(scripts / "guard") else f"another file sets SCHEDD to {found['SCHEDD']!r}",
        None if AGENT in daemons else f"another file takes {AGENT} out of DAEMON_LIST",
        no_gate,
        universes,
    )


def closed_folder_above(path: Path) -> Path | None:
    """One that jobs' owners cannot pass."""
    return next((one for one in path.parents if one.exists() and not one.stat().st_mode & stat.S_IXOTH), None)


def _why_skipped(hook: Path) -> str | None:
    if not os.path.isfile(hook) or hook.stat().st_mode & 0o005 != 0o005 or closed_folder_above(hook):
        return f"jobs' owners cannot run {hook}"
    if any(path.stat().st_mode & stat.S_IWOTH for path in (hook, hook.parent)):
        return f"everyone can write to {hook} or its folder, so the shadow skips it"
    return None
