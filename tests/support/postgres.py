"""A PostgreSQL server on loopback, with the roles that the manual gives."""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.processes import eventually, free_port

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin/postgres"), default=Path("/missing/postgres")).parent
PASSWORD = "correct-horse"


class Server:
    def __init__(self, home, settings):
        self.home, self.port, self._settings, self._numbers = home, free_port(), settings, itertools.count()
        account = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        os.chown(home, account.pw_uid, account.pw_gid)
        self._as = {"cwd": home} | ({"user": account.pw_uid, "group": account.pw_gid} if os.geteuid() == 0 else {})
        command = [PROGRAMS / "initdb", "--no-sync", "--username=admin", "--encoding=UTF8", "--locale=C.UTF-8", "data"]
        subprocess.run(command, check=True, capture_output=True, **self._as)
        rules = "host all guarded 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n"
        (home / "data/pg_hba.conf").write_text(rules)
        self.start()
        self.run(
            "postgres",
            "create role jobqueue_writer login; create role jobqueue_reader login; create role stranger login;"
            f"create role guarded login password '{PASSWORD}' in role jobqueue_reader",
        )

    def start(self):
        def answers():
            assert self.process.poll() is None, (self.home / "log").read_text()[-2000:]
            with contextlib.suppress(psycopg.OperationalError):
                return self.run("postgres", "select 1")

        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": "", **self._settings}
        with (self.home / "log").open("ab") as log:
            command = [PROGRAMS / "postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]
            self.process = subprocess.Popen(command, stderr=log, **self._as)
        eventually(answers)

    def stop(self):
        """As a crash would: the next start has to recover."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def url(self, database, role="jobqueue_writer"):
        return f"postgresql://{role}@127.0.0.1:{self.port}/{database}"

    def run(self, database, statement):
        return execute(self.url(database, "admin"), statement)

    def new_database(self, options=""):
        """The writer's URL."""
        name = f"jobs{next(self._numbers)}"
        self.run("postgres", f"create database {name} owner jobqueue_writer {options}")
        self.run(name, "alter default privileges for role jobqueue_writer grant select on tables to jobqueue_reader")
        return self.url(name)


def execute(url, statement):
    with psycopg.connect(url, autocommit=True, client_encoding="UTF8") as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextlib.contextmanager
def postgres_server(**settings):
    if not (PROGRAMS / "initdb").exists():
        pytest.skip("PostgreSQL is not installed; `make servers` does that")
    home = Path(tempfile.mkdtemp(prefix="jobqueue-postgres-"))  # where the server's account can reach it
    try:
        server = Server(home, settings)
        try:
            yield server
        finally:
            server.stop()
    finally:
        shutil.rmtree(home)
