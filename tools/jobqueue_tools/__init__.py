"""An operator's workflows. The names in ``__all__`` are the public interface; each is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jobqueue_tools.checking.check import check
    from jobqueue_tools.checking.repair import repair
    from jobqueue_tools.moving.migrate import migrate
    from jobqueue_tools.moving.relocation import Relocation
    from jobqueue_tools.moving.restore import restore
    from jobqueue_tools.moving.snapshot import snapshot
    from jobqueue_tools.moving.undelete import undelete
    from jobqueue_tools.shutdown.verdict import shutdown_check

__all__ = ["Relocation", "check", "migrate", "repair", "restore", "shutdown_check", "snapshot", "undelete"]

_HOMES = {
    "Relocation": "moving.relocation",
    "check": "checking.check",
    "migrate": "moving.migrate",
    "repair": "checking.repair",
    "restore": "moving.restore",
    "shutdown_check": "shutdown.verdict",
    "snapshot": "moving.snapshot",
    "undelete": "moving.undelete",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
