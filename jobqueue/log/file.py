"""An open log. All that is known of it comes from its descriptor, so a compaction cannot swap it half way."""

import gzip
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from jobqueue.arguments import argument
from jobqueue.errors import UnreadableError
from jobqueue.log import identity, records
from jobqueue.log.position import Position

BLOCK_BYTES = 1 << 18
MAX_LINE_BYTES = 64 << 20
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_IDENTITY_BYTES = 1 << 14
_GZIP_MAGIC = b"\x1f\x8b"
_SETTING = records.pattern(rb"<set> (\d{1,10}\.-?\d{1,10}) (\w{1,80}) ")


class LineTooLongError(UnreadableError):
    def __init__(self, log: str, line: int, start: bytes) -> None:
        message = f"{log}: line {line} is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
        if found := _SETTING.match(start):
            key, name = found[1].decode(), found[2].decode()
            whose = f"cluster {int(key.partition('.')[0])}" if key.endswith(".-1") else f"job {key}"
            message += f". It sets {name} of {whose}; `jobqueue rm` or `jobqueue edit` can get rid of it"
        super().__init__(message, code="limit")


class LogFile:
    def __init__(self, descriptor: int, name: str, *, unpacked: bool = False) -> None:
        self.descriptor, self.name, self.unpacked = descriptor, name, unpacked
        self.line_limit: float = MAX_LINE_BYTES
        self.has_long_line = False  # one that was read only because the limit was lifted
        self.refresh()
        self.read_header()

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open a plain, gzip or zstd log."""
        try:
            # Without blocking, so that a named pipe gets its refusal.
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise cannot_read(path, error) from error
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise UnreadableError(f"{path} is not a regular file, so it is no job queue log", code="not-a-log")
        return cls(descriptor, str(path)).decompressed()

    def decompressed(self) -> Self:
        """Itself, unless it is compressed, when it is closed."""
        if not self.read(0, 4).startswith((ZSTD_MAGIC, _GZIP_MAGIC)):
            return self
        with self:
            return self.unpack(self._decompressed(), self.name, modified=self.modified)

    @classmethod
    def unpack(cls, pieces: Iterable[bytes], name: str, *, modified: float) -> Self:
        """Collect a log in a private temporary file that has no name."""
        import tempfile

        with tempfile.TemporaryFile() as copy:
            line_bytes = 0
            for piece in pieces:
                line_bytes = len(piece) - piece.rfind(b"\n") - 1 + (0 if b"\n" in piece else line_bytes)
                if line_bytes > MAX_LINE_BYTES:
                    copy.flush()
                    start = copy.tell() + len(piece) - line_bytes
                    with cls(os.dup(copy.fileno()), name) as so_far:
                        raise LineTooLongError(name, so_far.line_at(start), so_far.read(start, 200))
                copy.write(piece)
            copy.flush()
            os.utime(copy.fileno(), (modified, modified))
            return cls(os.dup(copy.fileno()), name, unpacked=True)

    def extend(self, pieces: Iterable[bytes]) -> None:
        """Append to a log that ``unpack`` has made."""
        with open(self.descriptor, "ab", closefd=False) as copy:
            try:
                copy.writelines(pieces)
            finally:
                copy.flush()
                self.refresh()

    def __reduce__(self) -> tuple[object, ...]:
        """A helper process opens the very same file, though that may have no name."""
        return _opened_again, (f"/proc/{os.getpid()}/fd/{self.descriptor}", self.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1

    __del__ = close  # so that a source can let go of a log that a caller may still be reading

    def refresh(self) -> None:
        """Take in what was appended since the log was opened."""
        self.status = os.fstat(self.descriptor)
        self.size, self.modified = self.status.st_size, self.status.st_mtime

    def read_header(self) -> None:
        """Call it again once the file has been changed in place."""
        self._counted = (0, 1)
        # What a schedd assumes of a log without a header, but for the birth time.
        self.generation, self.birth, self.has_header = 1, 0, False
        first, newline, _ = self.read(0, 200).lstrip().partition(b"\n")
        with suppress(records.BadLineError):
            fields = records.read_line(first).record.split()
            if newline and fields[:1] == [records.HEADER]:
                self.generation, self.birth, self.has_header = int(fields[1]), int(fields[3]), True
        self.identity = identity.found_in(self.chunks(0, self.size if self.has_header else 0, _IDENTITY_BYTES))

    def position(self, offset: int) -> Position:
        return Position(self.birth, self.generation, offset, self.identity.queue)

    def is_of_queue(self, position: Position) -> bool:
        return position.is_in_queue_of(self.position(0))

    def read(self, offset: int, size: int) -> bytes:
        try:
            return os.pread(self.descriptor, size, offset)
        except OSError as error:
            raise UnreadableError(f"cannot read {self.name} at offset {offset}: {error.strerror}") from error

    def chunks(self, start: int, stop: int, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        while start < stop and (chunk := self.read(start, min(size, stop - start))):
            yield chunk
            start += len(chunk)

    def blocks(self, start: int, stop: int) -> Iterator[bytes]:
        """Whole lines, many at a time. A last line without its newline is left out."""
        wanted = BLOCK_BYTES
        while start < stop:
            data = self.read(start, min(wanted, stop - start))
            if whole := data.rfind(b"\n") + 1:
                if whole > MAX_LINE_BYTES and data.find(b"\n") >= MAX_LINE_BYTES:
                    self.has_long_line = True
                yield data[:whole]
                start, wanted = start + whole, BLOCK_BYTES
            elif len(data) > self.line_limit:
                raise LineTooLongError(self.name, self.line_at(start), data)
            elif len(data) < wanted:
                return
            else:
                wanted = int(min(4 * wanted, self.line_limit + 1))

    def line_at(self, offset: int) -> int:
        """The number of the line that holds an offset. Quick when asked in rising order."""
        start, line = self._counted if self._counted[0] <= offset else (0, 1)
        line += sum(chunk.count(b"\n") for chunk in self.chunks(start, offset))
        self._counted = (offset, line)
        return line

    def checksum(self, start: int, stop: int, so_far: int = 0) -> int:
        """CRC-32, which unlike a hash can be stored and carried on later."""
        # In large steps: on a thread of its own, each step has to wait for the interpreter.
        for chunk in self.chunks(start, stop, 4 << 20):
            so_far = zlib.crc32(chunk, so_far)
        return so_far

    def _decompressed(self) -> Iterator[bytes]:
        from jobqueue.zstd import zstd

        with open(self.descriptor, "rb", closefd=False) as packed:
            packed.seek(0)
            stream = gzip.GzipFile(fileobj=packed) if self.read(0, 2) == _GZIP_MAGIC else zstd.ZstdFile(packed)
            try:
                while chunk := stream.read(BLOCK_BYTES):
                    yield chunk
            except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
                raise UnreadableError(f"{self.name} is cut short or altered: {error}", code="bad-archive") from error


def _opened_again(path: str, name: str) -> LogFile:
    return LogFile(os.open(path, os.O_RDONLY | os.O_NONBLOCK), name)


def is_tar(start: bytes) -> bool:
    return start[257:262] == b"ustar"


def cannot_read(path: object, error: OSError) -> UnreadableError:
    if isinstance(error, PermissionError):
        return UnreadableError(
            f"cannot read {path}: permission denied. The log belongs to the condor account: run this as condor or root",
            code="permission-denied",
        )
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return UnreadableError(
            f"there is no job queue log at {path}. If it lies elsewhere, name it with {argument('log')}",
            code="missing-log",
        )
    return UnreadableError(f"cannot read {path}: {error.strerror}")
