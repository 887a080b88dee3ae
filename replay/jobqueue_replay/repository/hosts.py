"""What the hosts that protect a queue tell each other through its repository."""

import hashlib
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from jobqueue_replay.documents import Document
from jobqueue_replay.repository.vault import BadPieceError, Vault

FOLDER = "hosts"


class Check(BaseModel):
    """One thing that a failover needs."""

    name: str
    ok: bool
    detail: str
    fix: str | None = None
    host: str = ""  # where it was tried


class Forecast(BaseModel):
    """How many jobs would do what, if the primary crashed now."""

    reconnect: int
    restart: int
    held: int
    lease_left_s: int | None  # the shortest


class Setup(BaseModel):
    """What a standby must have as its primary has it."""

    version: tuple[int, int] | None
    knobs: dict[str, str]
    accounts: dict[str, int | None]  # those of the queue's owners, each with its number
    unreachable: list[str]  # the paths that their owners cannot use, and the ids of jobs with such paths


class HostReport(BaseModel):
    format: Literal["jobqueue-host-report"] = "jobqueue-host-report"
    version: Literal[1] = 1
    spool: str  # HOST:PATH
    role: Literal["primary", "standby"]
    beat: float  # the primary's latest heartbeat at the time. It stands in for a clock that both hosts have
    checks: list[Check]
    setup: Setup | None = None
    forecast: Forecast | None = None


class Sign(BaseModel):
    """A standby's heartbeat."""

    format: Literal["jobqueue-standby-sign"] = "jobqueue-standby-sign"
    version: Literal[1] = 1
    spool: str
    beat: float  # the primary's latest that it has caught up with
    trouble: str | None = None


_ENDINGS: dict[type[BaseModel], str] = {HostReport: ".report", Sign: ".sign"}


def publish(vault: Vault, document: HostReport | Sign) -> None:
    vault.put_document(_stem(document.spool) + _ENDINGS[type(document)], document)


def published(vault: Vault, kind: type[Document]) -> list[Document]:
    found = []
    for name in sorted(name for name in vault.storage.children(FOLDER) if name.endswith(_ENDINGS[kind])):
        with suppress(BadPieceError):  # its host writes it again before long
            found.append(vault.get_document(f"{FOLDER}/{name}", kind))
    return list(filter(None, found))


def withdraw(vault: Vault, spool: str) -> None:
    vault.storage.delete_all([_stem(spool) + ending for ending in _ENDINGS.values()])


def _stem(spool: str) -> str:
    return f"{FOLDER}/{hashlib.sha256(spool.encode(errors='replace')).hexdigest()[:16]}"
