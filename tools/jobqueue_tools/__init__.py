"""An operator's workflows. The names in ``__all__`` are the public interface; each is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jobqueue_tools.backups.shipping import backup
    from jobqueue_tools.backups.snapshot import snapshot
    from jobqueue_tools.checking.check import check
    from jobqueue_tools.placement.relocation import Relocation
    from jobqueue_tools.protection.fencing import fence, unfence
    from jobqueue_tools.protection.promoting import promote
    from jobqueue_tools.protection.protect import protect, unprotect
    from jobqueue_tools.protection.standby import standby
    from jobqueue_tools.protection.switchover import switchover
    from jobqueue_tools.readiness.doctor import access_points, doctor
    from jobqueue_tools.repairing.repair import repair
    from jobqueue_tools.reviewing.review import review
    from jobqueue_tools.shutdown.verdict import shutdown_check
    from jobqueue_tools.transfer.merge import merge, split
    from jobqueue_tools.transfer.migrate import migrate
    from jobqueue_tools.transfer.restore import restore
    from jobqueue_tools.undeleting.undelete import undelete

__all__ = [
    "Relocation",
    "access_points",
    "backup",
    "check",
    "doctor",
    "fence",
    "merge",
    "migrate",
    "promote",
    "protect",
    "repair",
    "restore",
    "review",
    "shutdown_check",
    "snapshot",
    "split",
    "standby",
    "switchover",
    "undelete",
    "unfence",
    "unprotect",
]

# No folder here is named like a public function: importing the folder would put it in the function's place.
_HOMES = {
    "Relocation": "placement.relocation",
    "backup": "backups.shipping",
    "check": "checking.check",
    "access_points": "readiness.doctor",
    "doctor": "readiness.doctor",
    "fence": "protection.fencing",
    "merge": "transfer.merge",
    "migrate": "transfer.migrate",
    "promote": "protection.promoting",
    "protect": "protection.protect",
    "switchover": "protection.switchover",
    "unprotect": "protection.protect",
    "repair": "repairing.repair",
    "restore": "transfer.restore",
    "review": "reviewing.review",
    "shutdown_check": "shutdown.verdict",
    "snapshot": "backups.snapshot",
    "split": "transfer.merge",
    "standby": "protection.standby",
    "undelete": "undeleting.undelete",
    "unfence": "protection.fencing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
