"""The snapshot file: one zstd-compressed tar. It is written and read as a stream. docs/formats.md describes it."""

import hashlib
import os
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import IO, Any

from jobqueue import progress
from jobqueue.errors import UnreadableError
from jobqueue.log.file import LogFile
from jobqueue.model import stored
from jobqueue.model.replay import replay
from jobqueue.spool.layout import LOG_NAME
from jobqueue.zstd import zstd
from jobqueue_replay.archive.image import Contents, SpoolImage
from jobqueue_replay.archive.manifest import Entry, LeftOut, Manifest, Missing, Ownership
from jobqueue_replay.documents import parse_versioned, serialized

MANIFEST, MISSING, SUMS, FOLDER = "manifest.json", "missing.json", "SHA256SUMS", "spool/"
MAX_MANIFEST_BYTES = 1 << 30
_PIECE_BYTES = 1 << 20
_HEADER_ALLOWANCE = 1 << 15  # for one member's tar headers, and its line of SHA256SUMS
_TAR_TYPES = {"file": tarfile.REGTYPE, "directory": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}


def packed(image: SpoolImage, before_sealing: Callable[[], None] | None = None) -> Iterator[bytes]:
    """The snapshot's bytes. Without its last ones nothing accepts it, so ``before_sealing`` can still call it off."""
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
    for piece in _tar(image, before_sealing):
        if compressed := compressor.compress(piece):
            yield compressed
    yield compressor.flush()


def _tar(image: SpoolImage, before_sealing: Callable[[], None] | None) -> Iterator[bytes]:
    manifest, sums = image.manifest, list[bytes]()
    private = Ownership(mode=0o600, owner=manifest.origin.log.owner, group=manifest.origin.log.group)

    def member(name: str, size: int, content: Iterable[bytes], entry: Entry | None = None) -> Iterator[bytes]:
        header, who = tarfile.TarInfo(name), entry or private
        header.size, header.mode, header.uname, header.gname = size, who.mode, who.owner, who.group
        header.mtime = int(entry.modified if entry else manifest.time)
        if entry:
            header.type, header.linkname = _TAR_TYPES[entry.kind], entry.target
        yield header.tobuf(tarfile.PAX_FORMAT)
        if header.isreg():
            yield from _summed(name, content, sums)
            yield bytes(-size % tarfile.BLOCKSIZE)

    position = manifest.position
    with LogFile.unpack(image.state.compacted(position.generation, position.birth), LOG_NAME, modified=0) as log:
        manifest.version = 3 if any(entry.holes for entry in manifest.entries) else 2
        manifest.log_size, manifest.state_digest = log.size, stored.digest(image.state)
        yield from member(MANIFEST, len(text := serialized(manifest)), [text])
        yield from member(FOLDER + LOG_NAME, log.size, log.chunks(0, log.size))
    for entry in manifest.entries:
        if entry.kind != "file":
            yield from member(FOLDER + entry.path, 0, (), entry)
    with progress.task("Packing files", sum(entry.size for entry in manifest.entries)) as advance:
        for entry, content in image.contents:
            for piece in member(FOLDER + entry.path, entry.size, _padded(content, entry.size), entry):
                advance(len(piece))
                yield piece
    yield from member(MISSING, len(text := serialized(LeftOut(missing=image.missing))), [text])
    if before_sealing:
        before_sealing()
    yield from member(SUMS, len(text := b"".join(sums)), [text])
    yield bytes(2 * tarfile.BLOCKSIZE)


def _padded(content: Iterable[bytes], size: int) -> Iterator[bytes]:
    """A member's size is written before its content. What stops short is filled up, and listed as missing."""
    for piece in content:
        size -= len(piece)
        yield piece
    for start in range(0, size, _PIECE_BYTES):
        yield bytes(min(_PIECE_BYTES, size - start))


def _summed(name: str, content: Iterable[bytes], sums: list[bytes]) -> Iterator[bytes]:
    """Pass a member's bytes on, and then add its line as ``sha256sum`` writes it."""
    digest = hashlib.sha256()
    for piece in content:
        digest.update(piece)
        yield piece
    plain = os.fsencode(name)
    escaped = plain.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    mark = b"" if escaped == plain else b"\\"
    sums.append(mark + digest.hexdigest().encode() + b"  " + escaped + b"\n")


def unpacked(stream: IO[bytes], name: str) -> SpoolImage:
    """The image is proved whole only when its contents have been read to their end."""
    reader = _Reader(stream, name)
    with reader.log() as log:
        state = replay(log).state
    if stored.digest(state) != reader.manifest.state_digest:
        raise reader.refusal("its queue is not the one that its manifest describes")
    end = (reader.manifest.position.generation, reader.manifest.position.offset)
    return SpoolImage(reader.manifest.model_copy(), state, reader.contents(), reader.missing, end=end)


def verified_log(stream: IO[bytes], name: str) -> tuple[Manifest, LogFile]:
    reader = _Reader(stream, name)
    log = reader.log()
    try:
        for _ in reader.contents():
            pass
    except BaseException:
        log.close()
        raise
    return reader.manifest, log


class _SizeLimited:
    """The decompressed stream, which refuses to give more than has been announced."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.allowance = zstd.ZstdFile(stream), _HEADER_ALLOWANCE

    def read(self, size: int) -> bytes:
        data: bytes = self._stream.read(size)
        self.allowance -= len(data)
        if self.allowance < -_PIECE_BYTES:
            raise tarfile.ReadError("it expands past the sizes in its manifest")
        return data


class _Reader:
    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._name, self._sums = name, list[bytes]()
        self._stream = _SizeLimited(stream)
        self.missing: list[Missing] = []
        with self._refusing():
            file: Any = self._stream
            self._archive = tarfile.open(fileobj=file, mode="r|", bufsize=1 << 16)  # noqa: SIM115
            first = self._archive.next()
        if not first or first.name != MANIFEST:
            raise UnreadableError(
                f"{name} is no jobqueue snapshot: it does not start with {MANIFEST}", code="not-a-log"
            )
        self.manifest = parse_versioned(Manifest, b"".join(self._content(first, MAX_MANIFEST_BYTES)), name)
        self._is_first_version = self.manifest.version == 1

    def log(self) -> LogFile:
        member = self._next()
        if member.name != FOLDER + LOG_NAME:
            raise self.refusal("the log does not follow the manifest")
        return LogFile.unpack(self._content(member, self.manifest.log_size), self._name, modified=self.manifest.time)

    def contents(self) -> Contents:
        expected = {FOLDER + entry.path: entry for entry in self.manifest.entries}
        with progress.task("Unpacking files", sum(entry.size for entry in self.manifest.entries)) as advance:
            while (member := self._next()).name != (SUMS if self._is_first_version else MISSING):
                entry = expected.pop(member.name, None)
                if entry is None or member.type != _TAR_TYPES[entry.kind] or member.linkname != entry.target:
                    raise self.refusal(f"{member.name!r} is not what its manifest lists")
                if entry.kind == "file":
                    content = self._content(member, entry.size if self._is_first_version else member.size)
                    yield (
                        entry if member.size == entry.size else entry.model_copy(update={"size": member.size}),
                        content,
                    )
                    for _ in content:
                        pass
                    advance(member.size)
        if not self._is_first_version:
            text = b"".join(self._content(member, MAX_MANIFEST_BYTES))
            self.missing += parse_versioned(LeftOut, text, self._name).missing
            if (member := self._next()).name != SUMS:
                raise self.refusal(f"{SUMS} does not follow {MISSING}")
        found = list(self._sums)
        listed = b"".join(self._content(member, _HEADER_ALLOWANCE * len(found))).split(b"\n")[:-1]
        for ours, theirs in zip_longest(found, listed, fillvalue=b""):
            if ours != theirs + b"\n":
                raise self.refusal(f"{os.fsdecode((theirs or ours)[66:]).strip()!r} does not match its SHA-256 digest")
        with self._refusing():
            if self._archive.next() is not None:
                raise self.refusal(f"something follows {SUMS}")
            while self._stream.read(_PIECE_BYTES):  # as far as zstd's own checksum
                pass

    def refusal(self, reason: object) -> UnreadableError:
        return UnreadableError(f"the snapshot {self._name} is cut short or altered: {reason}", code="bad-archive")

    def _next(self) -> tarfile.TarInfo:
        self._stream.allowance += _HEADER_ALLOWANCE
        with self._refusing():
            member = self._archive.next()
        if member is None:
            raise self.refusal(f"it ends before {SUMS}")
        self._archive.members.clear()  # type: ignore[attr-defined]
        return member

    def _content(self, member: tarfile.TarInfo, most: int) -> Iterator[bytes]:
        if member.type != tarfile.REGTYPE or member.issparse() or member.size > most:
            raise self.refusal(f"{member.name!r} is not a plain file of the size that its manifest allows")
        self._stream.allowance += member.size
        with self._refusing():
            file = self._archive.extractfile(member)
            assert file
            yield from _summed(member.name, iter(lambda: file.read(_PIECE_BYTES), b""), self._sums)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (tarfile.TarError, zstd.ZstdError, EOFError, ValueError, RecursionError) as error:
            raise self.refusal(error) from error
