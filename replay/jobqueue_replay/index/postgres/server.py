"""Connecting to PostgreSQL, and turning its errors into ours. No message has a password."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from jobqueue.errors import InvalidValueError, JobQueueError, RefusedError, UnreadableError

Connection = psycopg.Connection[tuple[Any, ...]]

_OLDEST = 14
# With an @ or a / of its own, a part of a password would be taken for a host, and be shown as one.
_URL = re.compile(r"(postgres(?:ql)?://)(?:([^:/@]*)(?::[^/@]*)?@)?([^@?]*)(?:\?[^@]*)?")
# So that a server which has vanished is noticed within half a minute.
_PATIENCE = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3, "tcp_user_timeout": 25_000}


class Server:
    def __init__(self, url: str) -> None:
        try:
            given: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            url = ""
        if not (parts := _URL.fullmatch(url)):
            raise InvalidValueError(
                "that is no valid URL, like postgresql://USER@HOST:PORT/DATABASE. Keep the password in ~/.pgpass or "
                "PGPASSWORD; in a URL, any @, / or % of a name or password is written as %40, %2F or %25"
            )
        self.name = parts[1] + (f"{parts[2]}@" if parts[2] else "") + parts[3]
        timeout = {} if "PGCONNECT_TIMEOUT" in os.environ else {"connect_timeout": 10}
        self._options = {**_PATIENCE, **timeout, "fallback_application_name": "jobqueue", **given}
        self._options["client_encoding"] = "UTF8"

    def connect(self) -> Connection:
        """Outside ``transaction()``, each statement commits by itself."""
        with self.errors():
            connection = psycopg.connect(autocommit=True, **self._options)
            version, encoding = connection.info.server_version, connection.info.parameter_status("server_encoding")
            if version < _OLDEST * 10_000 or encoding not in ("UTF8", "SQL_ASCII"):
                connection.close()
                needs = f"PostgreSQL {_OLDEST} or newer, and a database in UTF8"
                raise RefusedError(f"{self.name} is {version // 10_000}, in {encoding}. The index needs {needs}")
            # Compiling a query takes longer than running any of ours.
            connection.execute("set timezone = 'UTC'; set datestyle = 'ISO'; set jit = off")
            return connection

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self.translated(error) from None

    def translated(self, error: psycopg.Error) -> JobQueueError:
        cause = " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split())
        if isinstance(error, psycopg.errors.InsufficientPrivilege | psycopg.errors.ReadOnlySqlTransaction):
            return UnreadableError(f"{self.name} lacks a right: {cause}", code="permission-denied")
        if isinstance(error, psycopg.OperationalError | psycopg.errors.IdleInTransactionSessionTimeout):
            return UnreadableError(f"cannot use {self.name}: {cause}", code="server-away")
        return UnreadableError(f"cannot use the index {self.name}: {cause}", code="bad-index")
