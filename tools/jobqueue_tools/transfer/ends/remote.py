"""A destination on another host, reached through the user's own remote shell.

``jobqueue receive`` runs there. It reads a line of JSON and then a snapshot, and answers with its report. It publishes
nothing without the snapshot's last bytes, which are sent only once the source is fenced.
"""

import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Generic, Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from jobqueue.arguments import argument
from jobqueue.errors import InvalidValueError, JobQueueError, RefusedError
from jobqueue.spool.layout import StrPath
from jobqueue.text import to_text
from jobqueue_replay.archive.image import SpoolImage
from jobqueue_replay.archive.snapshot import packed
from jobqueue_replay.documents import serialized
from jobqueue_tools.safety.evidence import Standing
from jobqueue_tools.transfer.ends.base import Report
from jobqueue_tools.transfer.options import OtherHost
from jobqueue_tools.transfer.plan import Order

_REMOTE = re.compile(r"((?:[^/@:]+@)?)(?:\[([^/\]]+)\]|([^/:\[]+)):(.*)", re.DOTALL)
_NOT_FOUND = (126, 127)
# After any other error, the far end has published nothing.
_MAY_HAVE_ARRIVED = ("connection-failed", "write-failed", "system-error", "internal-error", "locked")


class Request(BaseModel):
    """The first line that the far end reads. A snapshot follows."""

    format: Literal["jobqueue-transfer"] = "jobqueue-transfer"
    version: Literal[1] = 1
    destination: str
    order: Order
    standing: Standing


class Remote(NamedTuple):
    host: str
    path: str


def parse_remote(destination: StrPath) -> Remote | None:
    """As in ``scp``, a colon before the first slash ends a host's name."""
    if not (found := _REMOTE.fullmatch(os.fspath(destination))):
        return None
    remote = Remote(found[1] + (found[2] or found[3]), found[4])
    if remote.host.startswith("-") or not remote.path or remote.path.startswith("//"):
        raise InvalidValueError(f"{destination!r} is neither a directory nor HOST:DIRECTORY")
    return remote


def name_of(destination: StrPath) -> str:
    """The destination's name, as a fence or a journal records it."""
    return (
        os.fspath(destination) if parse_remote(destination) else f"{os.uname().nodename}:{os.path.abspath(destination)}"
    )


class RemoteSpool(Generic[Report]):
    def __init__(self, remote: Remote, order: Order, other_host: OtherHost, report_kind: type[Report]) -> None:
        self._host, self._other_host, self.report_kind = remote.host, other_host, report_kind
        arrival = replace(order.arrival, new_log=order.arrival.new_log and os.fspath(order.arrival.new_log))
        self._path, self._order = remote.path, replace(order, arrival=arrival)

    def send(self, image: SpoolImage, standing: Standing, retire_source: Callable[[], None]) -> Report:
        """The far end publishes nothing without the snapshot's last bytes, and those wait for ``retire_source``."""
        snapshot = packed(image, None if self._order.dry_run else retire_source)
        request = Request(destination=self._path, order=self._order, standing=standing)
        report = self._report(*self._run(chain([serialized(request)], snapshot)))
        told = {"destination": f"{self._host}:{report.destination}", "warnings": image.warnings + report.warnings}
        return report.model_copy(update=told)

    def has_nothing_after(self, error: BaseException) -> bool:
        return isinstance(error, JobQueueError) and error.code not in _MAY_HAVE_ARRIVED

    def _run(self, pieces: Iterable[bytes]) -> tuple[int, str, str]:
        """Returns the far end's exit status, output and complaints."""
        rsh = self._other_host.rsh
        try:
            command = [*shlex.split(rsh), self._host, shlex.join([self._other_host.remote_jobqueue, "receive"])]
        except ValueError as error:
            raise InvalidValueError(f"{argument('rsh')} {rsh!r}: {error}") from None
        # Files and not pipes, so that neither side can block while the other is not listening.
        with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as complaints:
            try:
                process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=answer, stderr=complaints)
            except OSError as error:
                raise RefusedError(f"cannot run {command[0]}: {error.strerror}", code="connection-failed") from error
            assert process.stdin
            try:
                with suppress(BrokenPipeError):  # it has refused, and says why
                    for piece in pieces:
                        process.stdin.write(piece)
            finally:
                with suppress(BrokenPipeError):
                    process.stdin.close()
                process.wait()
            answer.seek(0)
            complaints.seek(0)
            return process.returncode, to_text(answer.read()), to_text(complaints.read()).strip()

    def _report(self, status: int, answer: str, complaints: str) -> Report:
        # A login script may have printed something first.
        start = re.search(r'(?m)^\{(?:$|"error")', answer)
        with suppress(ValueError, ValidationError, KeyError, TypeError):
            document = json.JSONDecoder().raw_decode(answer, start.start() if start else 0)[0]
            if "destination" not in document:
                raise JobQueueError(f"{self._host}: {document['error']['message']}", code=document["error"]["code"])
            return self.report_kind.model_validate(document)
        if status in _NOT_FOUND:
            raise RefusedError(
                f"jobqueue is not installed on {self._host}, or {self._other_host.remote_jobqueue!r} is not on its "
                f"PATH. Install it there, or give its path with {argument('remote_jobqueue')}",
                code="remote-jobqueue-missing",
            )
        if "No such command 'receive'" in complaints:
            raise RefusedError(
                f"jobqueue on {self._host} is older than this one. Upgrade it there", code="other-version"
            )
        said = f": {complaints[-2000:]}" if complaints else ""
        raise JobQueueError(
            f"the connection to {self._host} failed (exit status {status}){said}\n"
            "The source still has its jobs. Run the same command again to finish the move",
            code="connection-failed",
        )
