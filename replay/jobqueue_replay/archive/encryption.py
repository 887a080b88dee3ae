"""Encryption in the age format. age alone does not say who wrote a file, so a keyed digest goes with it."""

import hmac
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from jobqueue.arguments import argument
from jobqueue.errors import UnreadableError
from jobqueue.spool.layout import StrPath

AGE_MAGIC = b"age-encryption.org/v1\n"
VARIABLE = "JOBQUEUE_KEY_FILE"
_MAX_KEY_FILE_BYTES = 1 << 16
_named: ContextVar[StrPath | None] = ContextVar("key_file", default=None)


class SecretKey:
    def __init__(self, file: StrPath) -> None:
        try:
            import pyrage
        except ImportError as error:
            message = "a key needs a package that is missing. Install jobqueue with its extra `encryption`"
            raise UnreadableError(message, code="missing-extra") from error
        self.file, self.age = file, pyrage
        try:
            with Path(file).open(encoding="utf-8-sig") as text:
                (line,) = (
                    line for line in map(str.strip, text.read(_MAX_KEY_FILE_BYTES).splitlines()) if _is_key(line)
                )
            self.identity: Any = pyrage.x25519.Identity.from_str(line)
        except OSError as error:
            raise UnreadableError(f"cannot read the key file {file}: {error.strerror}", code="bad-key") from None
        except (ValueError, pyrage.IdentityError):
            message = f"{file} does not hold exactly one identity, as `age-keygen -o FILE` writes it"
            raise UnreadableError(message, code="bad-key") from None
        self._digest_key = hmac.digest(str(self.identity).encode(), b"jobqueue digest", "sha256")

    def encrypt(self, data: bytes) -> bytes:
        return bytes(self.age.encrypt(data, [self.identity.to_public()]))

    def decrypt(self, data: bytes) -> bytes | None:
        """Returns None if the data is altered, or was made for another key."""
        try:
            return bytes(self.age.decrypt(data, [self.identity]))
        except (self.age.DecryptError, OSError):
            return None

    def new_digest(self) -> hmac.HMAC:
        return hmac.new(self._digest_key, digestmod="sha256")

    def does_not_open(self, name: object) -> UnreadableError:
        return UnreadableError(f"{name} was encrypted with another key than the one in {self.file}", code="wrong-key")


@contextmanager
def using_key(file: StrPath | None) -> Iterator[None]:
    """Snapshots and repositories are read and written with this key file. None changes nothing; "" means no key."""
    token = _named.set(_named.get() if file is None else file)
    try:
        yield
    finally:
        _named.reset(token)


def chosen_key_file() -> StrPath | None:
    return os.environ.get(VARIABLE) if _named.get() is None else _named.get()


def chosen_key() -> SecretKey | None:
    return SecretKey(file) if (file := chosen_key_file()) else None


def require_fit(key: SecretKey | None, name: object, *, is_encrypted: bool) -> None:
    """With a key, plain data is refused: anyone could have put it there."""
    if is_encrypted and not key:
        message = f"{name} is encrypted. Name its key with {argument('key_file')}, or {VARIABLE}"
        raise UnreadableError(message, code="missing-key")
    if key and not is_encrypted:
        raise UnreadableError(
            f"{name} is not encrypted, so the key in {key.file} cannot vouch for it. If you expected that, go without "
            f"{argument('key_file')} and {VARIABLE}. An encrypted backup needs a new repository",
            code="not-encrypted",
        )


def _is_key(line: str) -> bool:
    return bool(line) and not line.startswith("#")
