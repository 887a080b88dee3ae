"""Finished jobs from files that are no history files: dumps, folders of a file for each job, and job event logs."""

import io
import json
import os
import pwd
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from jobqueue import history_format
from jobqueue.classad import adfile, values
from jobqueue.errors import InvalidValueError, UnreadableError
from jobqueue.history_format.records import Warn, blocks, records_in
from jobqueue.log.file import LogFile
from jobqueue.log.file_kinds import FileKind, described, kind_of
from jobqueue.model import codes
from jobqueue.spool.layout import LOG_NAME, VERSION_NAME
from jobqueue.text import printable, to_bytes, to_text

# Those of PER_JOB_HISTORY_DIR, by id or by GlobalJobId, and of JOB_EPOCH_HISTORY_DIR.
_OF_ONE_JOB = re.compile(r"(history\.(\d+\.\d+|.*#\d+\.\d+#\d+)|job\.runs\.\d+\.\d+\.ads)(\.gz|\.zst)?")
_STARTS_OF_EVENTS = (r"(?m)^\d{3} \(\d", r"(?m)^<c>", r"(?m)^\{")
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")


def as_history(file: LogFile, warn: Warn, *, of_runs: bool = False, of_events: bool = False) -> LogFile:
    """The file itself, or else a history file with its jobs. An event log lacks their owners and requests."""
    if file.read(0, 2) in _UTF_16:
        raise UnreadableError(f"{file.name} was saved as UTF-16. Save it as UTF-8", code="not-a-history")
    if (kind := kind_of(file)) not in (FileKind.DUMP, FileKind.EVENT_LOG):
        if file.size and not any(records_in(block, lambda _: None) for block in blocks(file, forwards=True)):
            raise UnreadableError(f"{file.name} has no whole record of a job", code="not-a-history")
        return file
    with file:
        ads = ads_in(file) if kind is FileKind.DUMP else _of_events(file) if of_events else []
        are_runs = of_runs and not any("ServerTime" in ad for ad in ads)
        if not ads or (kind is FileKind.DUMP and not (have_left(ads) or are_runs)):
            raise UnreadableError(f"{file.name} {described(kind, 'history file')}", code="not-a-history")
        if kind is FileKind.DUMP and len(ads) > 1 and (doubt := doubt_about_its_end(file)):
            warn(doubt)
        # Last first, so that they are read in the order in which they stand.
        return LogFile.unpack(_records(reversed(ads), file.name), file.name, modified=file.modified)


def doubt_about_its_end(dump: LogFile) -> str | None:
    start, end = to_text(dump.read(0, 1000)), dump.read(max(dump.size - 1000, 0), 1000)
    is_open = adfile.is_long_form(start.removeprefix("\ufeff")) and not re.search(rb"\n\s*\n\Z", end)
    return f"{dump.name} does not end with an empty line, so it may be cut short" if is_open else None


def ads_in(file: LogFile) -> list[adfile.UserAd]:
    try:
        text = _text_of(file)
        return adfile.ads_in(text, file.name, json_expressions='"\\/Expr(' not in text)
    except InvalidValueError as error:
        raise UnreadableError(str(error), code="bad-dump") from None


def have_left(ads: list[adfile.UserAd]) -> bool:
    """A schedd gives each job of its queue a ServerTime."""
    return bool(ads) and all(_integer(ad, "JobStatus") in codes.FINISHED and "ServerTime" not in ad for ad in ads)


def files_of_jobs_in(folder: Path) -> list[Path]:
    """Oldest first. A spool has none."""
    if not os.path.isdir(folder) or any(os.path.lexists(folder / name) for name in (LOG_NAME, VERSION_NAME)):
        return []
    found = []
    for name in filter(_OF_ONE_JOB.fullmatch, os.listdir(folder)):
        with suppress(FileNotFoundError):  # a site's collector takes them away
            found.append(((folder / name).stat().st_mtime_ns, name))
    return [folder / name for _, name in sorted(found)]


def joined(paths: list[Path]) -> LogFile:
    def pieces() -> Iterator[bytes]:
        for path in paths:
            try:
                with LogFile.open(path) as file:
                    text = file.read(0, file.size).removeprefix(b"\xef\xbb\xbf").rstrip()
            except UnreadableError as error:
                if isinstance(error.__cause__, FileNotFoundError):
                    continue
                raise
            if text.startswith(_UTF_16):
                raise UnreadableError(f"{path} was saved as UTF-16. Save it as UTF-8", code="not-a-history")
            yield text + (b"\n" if text.rpartition(b"\n")[2].startswith(b"***") else b"\n***\n")

    return LogFile.unpack(pieces(), str(paths[0].parent), modified=0)


def _text_of(file: LogFile) -> str:
    return adfile.text_of(io.BytesIO(file.read(0, min(file.size, adfile.MAX_BYTES + 1))), file.name)


def _of_events(file: LogFile) -> list[adfile.UserAd]:
    """An event log names no owner, so the file's stands in."""
    program = Path(history_format.__file__).with_name("read_event_log.py")
    environment = os.environ | {"CONDOR_CONFIG": "/bin/echo NETWORK_HOSTNAME=localhost |"}  # which asks no DNS
    text = re.sub(r"[ \t]+\n", "\n", _text_of(file).strip()) + "\n"
    if sum(bool(re.search(start, text)) for start in _STARTS_OF_EVENTS) > 1:  # HTCondor would read only the first
        raise UnreadableError(f"{file.name} has events in several formats. Split it by them", code="not-a-history")
    with LogFile.unpack([text.encode(errors="backslashreplace")], file.name, modified=0) as plain:
        command = [sys.executable, "-P", str(program)]
        done = subprocess.run(command, stdin=plain.descriptor, capture_output=True, env=environment)
    if done.returncode or not (jobs := json.loads(done.stdout)):
        cause = printable(to_text(done.stderr).strip().rpartition("\n")[2]) or "it has no whole event"
        raise UnreadableError(f"{file.name} is {FileKind.EVENT_LOG}, but {cause}", code="not-a-history")
    owner = str(file.status.st_uid)
    with suppress(KeyError):
        owner = pwd.getpwuid(file.status.st_uid).pw_name
    return [job | {"Owner": owner, "UserLog": file.name} for job in sorted(jobs, key=_id_of)]


def _id_of(ad: Mapping[str, object]) -> tuple[int, int]:
    cluster, proc = _integer(ad, "ClusterId"), _integer(ad, "ProcId")
    if cluster is None or proc is None:
        raise InvalidValueError("an ad has no ClusterId and ProcId, so it is no job's, or is cut short")
    return cluster, proc


def _integer(ad: Mapping[str, object], name: str) -> int | None:
    return values.as_int(values.encode(ad.get(name)))


def _records(ads: Iterable[adfile.UserAd], name: str) -> Iterator[bytes]:
    for ad in ads:
        try:
            texts = {one: value.replace("\n", " ") if type(value) is str else value for one, value in ad.items()}
            lines = [b"%s = %s\n" % (to_bytes(values.checked_name(one)), values.encode(texts[one])) for one in ad]
            yield b"".join(lines) + b"*** ClusterId = %d ProcId = %d\n" % _id_of(ad)
        except InvalidValueError as error:
            raise UnreadableError(f"{name}: {error}", code="bad-dump") from None
