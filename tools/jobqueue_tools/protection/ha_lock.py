"""HTCondor's lock for high availability. It decides nothing unless both hosts take it in one folder."""

import os
from pathlib import Path
from tempfile import TemporaryFile

from jobqueue import disk
from jobqueue.as_owner import acting_as, rights_for
from jobqueue.disk import write_errors
from jobqueue_tools.daemons.master import Master

_MARK = "jobqueue-shared"


def mark_as_shared(folder: str, master: Master) -> None:
    """The first primary does this. An empty mount point, or a folder of one host's own, then lacks the mark."""
    with write_errors(folder), acting_as(rights_for(master.spool.directory.owner())):
        disk.publish(Path(folder, _MARK), [], disk.Access(0o644))


def why_unusable(folder: str, master: Master, *, is_new: bool = False) -> str | None:
    try:
        with acting_as(rights_for(master.spool.directory.owner())), TemporaryFile(dir=folder):
            if is_new or os.path.exists(Path(folder, _MARK)):
                return None
    except OSError as error:
        return f"the condor account cannot write in {folder}: {error.strerror}"
    return f"{folder} is not the folder that the hosts share, since it lacks the file {_MARK}"


def why_not_in_force(folder: str, master: Master) -> str | None:
    found = master.values("MASTER", ["MASTER_HA_LIST", "HA_SCHEDD_LOCK_URL"])
    if "SCHEDD" not in found["MASTER_HA_LIST"].upper().replace(",", " ").split():
        return "another file takes SCHEDD out of MASTER_HA_LIST"
    if found["HA_SCHEDD_LOCK_URL"] != f"file:{folder}":
        return f"another file sets HA_SCHEDD_LOCK_URL to {found['HA_SCHEDD_LOCK_URL']!r}"
    return why_unusable(folder, master)
