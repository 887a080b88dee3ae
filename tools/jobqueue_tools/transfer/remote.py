"""Running the far end of a move or a split on another host, through the user's own remote shell."""

import json
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from jobqueue.arguments import argument
from jobqueue.errors import InvalidValueError, JobQueueError, RefusedError
from jobqueue.text import to_text
from jobqueue_tools.transfer.options import RestoreOptions, RestoreReport

_REMOTE = re.compile(r"((?:[^/@:]+@)?)(?:\[([^/\]]+)\]|([^/:\[]+)):(.*)", re.DOTALL)
_NOT_FOUND = (126, 127)
# After any other error, the far end has published nothing.
MAY_HAVE_ARRIVED = ("connection-failed", "write-failed", "system-error", "internal-error", "locked")
Report = TypeVar("Report", bound=RestoreReport)


class Remote(NamedTuple):
    host: str
    path: str


def parse_remote(destination: str) -> Remote | None:
    """As in ``scp``, a colon before the first slash ends a host's name."""
    if not (found := _REMOTE.fullmatch(destination)):
        return None
    remote = Remote(found[1] + (found[2] or found[3]), found[4])
    if remote.host.startswith("-") or not remote.path or remote.path.startswith("//"):
        raise InvalidValueError(f"{destination!r} is neither a directory nor HOST:DIRECTORY")
    return remote


def run_there(
    remote: Remote,
    words: list[str],
    snapshot: Iterable[bytes],
    options: RestoreOptions,
    rsh: str,
    program: str,
    kind: type[Report],
) -> Report:
    try:
        there = [program, *words, "--json", *_arguments(options), "--", "-", remote.path]
        command = [*shlex.split(rsh), remote.host, shlex.join(there)]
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
                for piece in snapshot:
                    process.stdin.write(piece)
        finally:
            with suppress(BrokenPipeError):
                process.stdin.close()
            process.wait()
        answer.seek(0)
        complaints.seek(0)
        return _report(
            kind, remote, program, process.returncode, to_text(answer.read()), to_text(complaints.read()).strip()
        )


def _arguments(options: RestoreOptions) -> list[str]:
    move = options.relocation
    valued = {
        "--old-spool": move.old_spool,
        "--new-spool": move.new_spool,
        "--new-log": options.new_log,
        "--old-uid-domain": move.old_uid_domain,
        "--uid-domain": move.uid_domain,
        "--filesystem-domain": move.filesystem_domain,
    }
    flags = {
        "--keep-claims" if options.keep_claims else "--drop-claims": True,
        "--assume-stopped": options.assume_stopped,
        "--allow-missing-accounts": options.allow_missing_accounts,
        "--allow-overlap": options.allow_overlap,
        "--dry-run": options.dry_run,
    }
    return [
        *(flag for flag, is_set in flags.items() if is_set),
        *(f"{option}={value}" for option, value in valued.items() if value),
        *(f"--map-path={old}={new}" for old, new in move.map_paths.items()),
    ]


def _report(kind: type[Report], remote: Remote, program: str, status: int, answer: str, complaints: str) -> Report:
    # A login script may have printed something first.
    start = re.search(r'(?m)^\{(?:$|"error")', answer)
    with suppress(ValueError, ValidationError, KeyError, TypeError):
        document = json.JSONDecoder().raw_decode(answer, start.start() if start else 0)[0]
        if "destination" not in document:
            raise JobQueueError(f"{remote.host}: {document['error']['message']}", code=document["error"]["code"])
        return kind.model_validate(document)
    if status in _NOT_FOUND:
        raise RefusedError(
            f"jobqueue is not installed on {remote.host}, or {program!r} is not on its PATH. Install it there, "
            f"or give its path with {argument('remote_jobqueue')}",
            code="remote-jobqueue-missing",
        )
    said = f": {complaints[-2000:]}" if complaints else ""
    raise JobQueueError(
        f"the connection to {remote.host} failed (exit status {status}){said}\n"
        "The source still has its jobs. Run the same command again to finish the move",
        code="connection-failed",
    )
