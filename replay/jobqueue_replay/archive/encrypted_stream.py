"""An encrypted snapshot: age around its zstd frame, and after that a frame that zstd skips, with the keyed digest."""

import hmac
import io
import queue
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from jobqueue.errors import UnreadableError
from jobqueue.threads import started
from jobqueue.zstd import SKIPPED_FRAME
from jobqueue_replay.archive.encryption import AGE_MAGIC, SecretKey, require_fit

_TRAILER_START = SKIPPED_FRAME + struct.pack("<I", 32)
_TRAILER_BYTES = len(_TRAILER_START) + 32
_PIECE_BYTES = 1 << 20


def encrypted(pieces: Iterable[bytes], key: SecretKey) -> Iterator[bytes]:
    def with_digest() -> Iterator[bytes]:
        digest = key.new_digest()
        for piece in pieces:
            digest.update(piece)
            yield piece
        yield _TRAILER_START + digest.digest()

    return _through(lambda source, sink: key.age.encrypt_io(source, sink, [key.identity.to_public()]), with_digest())


def as_plain(stream: IO[bytes], name: str, key: SecretKey | None) -> IO[bytes]:
    """Encrypted or not. It is proved to be the key holder's only when it has been read to its end."""
    start = stream.read(len(AGE_MAGIC))
    require_fit(key, f"the snapshot {name}", is_encrypted=start == AGE_MAGIC)

    def pieces() -> Iterator[bytes]:
        yield start
        while piece := stream.read(_PIECE_BYTES):
            yield piece

    return io.BufferedReader(_Joined(_decrypted(pieces(), key, name) if key else pieces()))


def _decrypted(pieces: Iterator[bytes], key: SecretKey, name: str) -> Iterator[bytes]:
    digest, held_back = key.new_digest(), b""
    try:
        for piece in _through(lambda source, sink: key.age.decrypt_io(source, sink, [key.identity]), pieces):
            piece = held_back + piece
            piece, held_back = piece[:-_TRAILER_BYTES], piece[-_TRAILER_BYTES:]
            digest.update(piece)
            yield piece
    except (key.age.DecryptError, OSError) as error:
        if "No matching keys" in str(error):
            raise key.does_not_open(f"the snapshot {name}") from None
        raise UnreadableError(f"the snapshot {name} is cut short or altered: {error}", code="bad-archive") from None
    if not hmac.compare_digest(held_back, _TRAILER_START + digest.digest()):
        raise UnreadableError(f"the snapshot {name} was not made by jobqueue with this key", code="bad-archive")


class _Joined(io.RawIOBase):
    """Pieces as a file."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = filter(None, pieces), memoryview(b"")
        self.failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._rest = self._rest or memoryview(next(self._pieces, b""))
        except BaseException as error:
            self.failure = error
            raise
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


class _Handover(io.RawIOBase):
    """A file whose writes another thread takes. None, or an error, ends them."""

    def __init__(self) -> None:
        self.items = queue.Queue[bytes | BaseException | None](16)
        self.is_abandoned = False

    def write(self, data: Any) -> int:
        if self.is_abandoned:
            raise BrokenPipeError
        self.items.put(bytes(data))
        return len(data)


def _through(copy: Callable[[_Joined, _Handover], None], pieces: Iterator[bytes]) -> Iterator[bytes]:
    """pyrage copies from one file to another in a single call, so it gets a thread."""
    source, sink = _Joined(pieces), _Handover()

    def run() -> None:
        try:
            copy(source, sink)
            sink.items.put(source.failure)
        except BaseException as error:
            sink.items.put(source.failure or error)

    started(run)
    try:
        while (item := sink.items.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        sink.is_abandoned = True
        with suppress(queue.Empty):
            while True:
                sink.items.get_nowait()
