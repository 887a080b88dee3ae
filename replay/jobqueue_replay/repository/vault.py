"""How every file of a repository is stored: with a digest that binds its content to its name, and perhaps encrypted."""

import hashlib
import hmac
import io
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import BaseModel

from jobqueue.errors import UnreadableError
from jobqueue.zstd import zstd
from jobqueue_replay.archive.encryption import SecretKey
from jobqueue_replay.documents import Document, parse_versioned, serialized
from jobqueue_replay.repository.storage import Storage


class BadPieceError(UnreadableError):
    code = "bad-archive"


class LostPieceError(BadPieceError):
    """It is not there at all."""


@dataclass(frozen=True)
class Vault:
    storage: Storage
    key: SecretKey | None
    scope: str = ""  # a timeline's id, so that no file of another timeline or repository passes for one of its own

    def sealed(self, stem: str, compressed: bytes) -> tuple[str, bytes]:
        """A piece's whole name, which ends in its digest, and the bytes to store."""
        stored = self.key.encrypt(compressed) if self.key else compressed
        return f"{stem}-{self._digest(stem, stored)}{'.zst.age' if self.key else '.zst'}", stored

    def put_piece(self, stem: str, compressed: bytes) -> str:
        name, stored = self.sealed(stem, compressed)
        self.storage.put(name, stored)
        return name

    def get_piece(self, name: str) -> bytes | None:
        """Returns None if the piece is not there."""
        if (stored := self.storage.get(name)) is None:
            return None
        stem, _, digest = name.removesuffix(".age").removesuffix(".zst").rpartition("-")
        if not hmac.compare_digest(self._digest(stem, stored), digest) or (plain := self._plain(stored)) is None:
            raise self.altered(name)
        return plain

    def put_document(self, name: str, document: BaseModel) -> None:
        self.storage.put(name, self._stored_document(name, document))

    def put_new_document(self, name: str, document: BaseModel) -> bool:
        return self.storage.put_new(name, self._stored_document(name, document))

    def get_document(self, name: str, model: type[Document]) -> Document | None:
        if (stored := self.storage.get(name)) is None:
            return None
        plain = self._plain(stored) or b""
        text = plain[: plain.find(b"\n") + 1]
        if not hmac.compare_digest(plain, self._signed(name, text)):
            raise self.altered(name)
        return parse_versioned(model, text, f"{self.storage.location}/{name}")

    def altered(self, name: str) -> BadPieceError:
        return BadPieceError(f"{self.storage.location}/{name} is cut short or altered")

    def lost(self, name: str) -> BadPieceError:
        return LostPieceError(f"{self.storage.location}/{name} is missing")

    def _stored_document(self, name: str, document: BaseModel) -> bytes:
        plain = self._signed(name, serialized(document))
        return self.key.encrypt(plain) if self.key else plain

    def _signed(self, name: str, text: bytes) -> bytes:
        return b'%s"%s"\n' % (text, self._digest(name, text).encode())

    def _plain(self, stored: bytes) -> bytes | None:
        return self.key.decrypt(stored) if self.key else stored

    def _digest(self, name: str, data: bytes) -> str:
        digest = self.key.new_digest() if self.key else hashlib.sha256()
        digest.update(f"{self.scope}\n{name}\n".encode())
        digest.update(data)
        return digest.hexdigest()


def expanded(data: bytes, most: int, name: str, skip: int = 0) -> Iterator[bytes]:
    """Decompress, and never past the size that was announced."""
    try:
        with zstd.ZstdFile(io.BytesIO(data)) as stream:
            most -= stream.seek(min(skip, most))
            while piece := stream.read(min(most + 1, 1 << 20)):
                if (most := most - len(piece)) < 0:
                    raise EOFError("it expands past its size")
                yield piece
    except (EOFError, zstd.ZstdError) as error:
        raise BadPieceError(f"{name} is cut short or altered: {error}") from error
