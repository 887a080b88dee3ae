"""Asking HTCondor itself: a collector, a schedd at its own address, and the version that is installed."""

import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobqueue.classad import values
from jobqueue.errors import UnreadableError
from jobqueue.spool.layout import Spool
from jobqueue.text import to_text

PATIENCE_SECONDS = 10
_CONNECTING_SECONDS = 3
_CLUSTERS_TO_ASK_FOR = 200
_PROGRAM = Path(__file__).with_name("ask_witnesses.py")
_HOST_AND_PORT = re.compile(r"<?(?:\[([^\]]+)\]|([^\s:?>]+))(?::(\d{1,5}))?")

Version = tuple[int, int]


class Slot(NamedTuple):
    name: str
    machine: str
    job: str  # its GlobalJobId, or empty


def read_slots(pool: str) -> list[Slot]:
    return [Slot(*slot) for slot in _ask(pool, "Startd", ["Name", "Machine", "GlobalJobId"])]


def answering_schedd(
    birth: int, addresses: Collection[str], names: Collection[str], pool: str | None, clusters: Mapping[int, int]
) -> str | None:
    """The name of a schedd that answers with this queue, at one of these addresses or under one of these names.

    A collector keeps a dead schedd's ad for minutes, so it only says where to ask. Two queues can be born in one
    second, so a schedd of another name counts only if it has one of these ``clusters``, each with its QDate.
    """
    asked, listed = ["Name", "MyAddress", "JobQueueBirthdate"], []
    with suppress(UnreadableError):
        listed = _ask(pool, "Schedd", asked) if pool and (names or clusters) else []
    for address in {*addresses, *(at for name, at, born in listed if name in names and born == str(birth))}:
        with suppress(UnreadableError):
            for name, _, born in _ask(address, "Schedd", asked):
                if born == str(birth):
                    return name
    some = list(clusters.items())[:: len(clusters) // _CLUSTERS_TO_ASK_FOR + 1]
    is_ours = " || ".join(f"(ClusterId == {cluster} && QDate == {date})" for cluster, date in some)
    for name, address, born in listed if some else ():
        with suppress(UnreadableError):
            if born == str(birth) and name not in names and _ask(address, "Job", ["ClusterId"], is_ours):
                return name
    return None


def _ask(address: str, kind: str, names: list[str], constraint: str = "true") -> list[list[str]]:
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_INHERIT")}
    request = json.dumps({"address": address, "kind": kind, "names": names, "constraint": constraint}).encode()
    complaint = "it does not answer"
    # The library would go on trying for much longer.
    if any(map(_takes_connections, address.replace(",", " ").split())):
        with suppress(subprocess.TimeoutExpired):
            command = [sys.executable, "-P", str(_PROGRAM)]
            done = subprocess.run(
                command, input=request, capture_output=True, timeout=PATIENCE_SECONDS, env=environment
            )
            if not done.returncode:
                return list(json.loads(done.stdout))
            complaint = to_text(done.stderr).strip().rpartition("\n")[2]
    raise UnreadableError(f"cannot ask the collector {address}: {complaint}", code="collector-unavailable")


def _takes_connections(address: str) -> bool:
    with suppress(OSError, OverflowError, ValueError):
        if found := _HOST_AND_PORT.match(address):
            socket.create_connection((found[1] or found[2], int(found[3] or 9618)), _CONNECTING_SECONDS).close()
            return True
    return False


def version_at(spool: Spool) -> Version | None:
    """What is installed counts first, since the last schedd may have run before an upgrade."""
    return version_in(_installed(spool)) or version_in(values.as_str(spool.last_advertised("CondorVersion")))


def _installed(spool: Spool) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        programs = spool.settings.path("BIN")
        if programs and (program := programs / "condor_version").stat().st_uid in (0, os.geteuid()):
            return subprocess.run([program], capture_output=True, text=True, timeout=10).stdout
    return None


def version_in(version: str | None) -> Version | None:
    found = re.search(r"(\d{1,4})\.(\d{1,4})\.\d+", version or "")
    return (int(found[1]), int(found[2])) if found else None
