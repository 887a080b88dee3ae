"""The backup repositories that a spool knows of, each in a file of its own."""

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobqueue import disk
from jobqueue.errors import UnreadableError

_START = "job_queue.log.repository-"
_FORMAT = {"format": "jobqueue-repository-link", "version": 1}


class Link(NamedTuple):
    location: str
    key_file: str | None = None


def file_of(spool: Path, location: str) -> Path:
    return spool / f"{_START}{zlib.crc32(os.fsencode(location.rstrip('/'))):08x}"


def links_in(spool: Path) -> list[Link]:
    links = []
    for path in sorted(spool.glob(_START + "?" * 8)):
        try:
            fields = json.loads(path.read_bytes())
            links.append(Link(str(fields["location"]), fields["key_file"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UnreadableError(f"cannot read {path}, which names a repository of this spool: {error}") from error
    return links


def note(spool: Path, link: Link, access: disk.Access | None = None) -> None:
    path, content = file_of(spool, link.location), json.dumps(_FORMAT | link._asdict()).encode() + b"\n"
    with suppress(FileNotFoundError):
        if path.read_bytes() == content:
            return
    disk.publish(path, [content], access or disk.Access.inside(spool, 0o644))
