"""The far end of a transfer over ssh."""

import json
from contextlib import suppress
from typing import IO

from jobqueue import second_core
from jobqueue.errors import RefusedError
from jobqueue_replay.archive.encryption import using_key
from jobqueue_replay.documents import parse_versioned
from jobqueue_replay.sources.opening import open_source
from jobqueue_replay.sources.source import ImageRequest
from jobqueue_tools.safety.evidence import Purpose
from jobqueue_tools.transfer.ends.base import JudgedCopy
from jobqueue_tools.transfer.ends.new_spool import NewSpool
from jobqueue_tools.transfer.ends.remote import Request
from jobqueue_tools.transfer.merging.taking import TakingSpool
from jobqueue_tools.transfer.pipeline import transfer
from jobqueue_tools.transfer.report import RestoreReport

_MAX_REQUEST_BYTES = 1 << 20


@second_core.keeping_helpers()
def receive(stream: IO[bytes]) -> RestoreReport:
    request = _read_request(stream.readline(_MAX_REQUEST_BYTES))
    where, order = request.destination, request.order
    # The snapshot comes plain, whatever key this host has for its backups.
    with using_key(""), open_source(stream) as opened:
        source = JudgedCopy(opened, ImageRequest(), request.standing)
        if order.purpose is Purpose.MERGE:
            return transfer(source, TakingSpool(where, order), order)
        return transfer(source, NewSpool(where, order), order)


def _read_request(line: bytes) -> Request:
    own = Request.model_fields["version"].default
    with suppress(ValueError, KeyError, TypeError):
        if (version := json.loads(line)["version"]) != own:
            older = "this host" if version > own else "the host that sends the jobs"
            raise RefusedError(f"the two ends' versions differ. Upgrade jobqueue on {older}", code="other-version")
    return parse_versioned(Request, line, "the request")
