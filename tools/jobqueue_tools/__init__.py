"""An operator's workflows. The names in ``__all__`` are the public interface; each is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jobqueue_tools.backups.shipping import backup
    from jobqueue_tools.backups.snapshot import snapshot
    from jobqueue_tools.checking.check import check
    from jobqueue_tools.failover.fencing import fence, unfence
    from jobqueue_tools.failover.promote import promote
    from jobqueue_tools.failover.standby import standby
    from jobqueue_tools.merging.merge import merge, split
    from jobqueue_tools.repairing.repair import repair
    from jobqueue_tools.restoring.migrate import migrate
    from jobqueue_tools.restoring.relocation import Relocation
    from jobqueue_tools.restoring.restore import restore
    from jobqueue_tools.shutdown.verdict import shutdown_check
    from jobqueue_tools.undeleting.undelete import undelete

__all__ = [
    "Relocation",
    "backup",
    "check",
    "fence",
    "merge",
    "migrate",
    "promote",
    "repair",
    "restore",
    "shutdown_check",
    "snapshot",
    "split",
    "standby",
    "undelete",
    "unfence",
]

# No folder here is named like a public function: importing the folder would put it in the function's place.
_HOMES = {
    "Relocation": "restoring.relocation",
    "backup": "backups.shipping",
    "check": "checking.check",
    "fence": "failover.fencing",
    "merge": "merging.merge",
    "migrate": "restoring.migrate",
    "promote": "failover.promote",
    "repair": "repairing.repair",
    "restore": "restoring.restore",
    "shutdown_check": "shutdown.verdict",
    "snapshot": "backups.snapshot",
    "split": "merging.merge",
    "standby": "failover.standby",
    "undelete": "undeleting.undelete",
    "unfence": "failover.fencing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
