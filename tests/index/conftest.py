import contextlib
import json
import subprocess

import pytest

from tests.support import cli
from tests.support.postgres import PROGRAMS


class Engine:
    """An index in a file or in a server, and the commands that are the same for both."""

    def __init__(self, where):
        self.where, self.is_server = where, isinstance(where, str)

    def update(self, source, *flags, code=0):
        return cli.run("index", source, self.where, "--name", "ap1", "--json", *flags, code=code)

    def report(self, source, *flags):
        return json.loads(self.update(source, *flags).stdout)

    def rows(self, query):
        return [list(row.values()) for row in cli.document("sql", self.where, query)]

    def words(self):
        return [word for (word,) in self.rows("select event from events order by id")]

    def answer(self, spool, command, *flags):
        if not self.is_server:
            return cli.run(command, spool, "--index", self.where, *flags).stdout
        self.update(spool)
        return cli.run(command, self.where, "--name", "ap1", *flags).stdout

    def require_answers_of(self, spool):
        status = json.loads(self.answer(spool, "status", "--json"))
        status.pop("access_points", None)
        assert status == cli.document("status", spool)
        for flags in (["-json"], ["-af:j", "Owner", "RequestDisk", "ClaimId"]):
            assert self.answer(spool, "q", *flags) == cli.run("q", spool, *flags).stdout

    def everything(self):
        if not self.is_server:
            return self.where.read_bytes()
        options = {"env": {"PGOPTIONS": "-c bytea_output=escape"}, "check": True, "capture_output": True}
        return subprocess.run([PROGRAMS / "pg_dump", self.where], **options).stdout

    @contextlib.contextmanager
    def following(self, source, *flags):
        command = ("index", source, self.where, "--name", "ap1", "--follow", *flags)
        with cli.running(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            assert " holds " in process.stdout.readline(), process.stderr.read()
            yield process


@pytest.fixture(params=["sqlite", "postgres"])
def new_index(request, tmp_path):
    def make():
        if request.param == "postgres":
            return Engine(request.getfixturevalue("postgres").new_database())
        return Engine(tmp_path / f"{len(list(tmp_path.glob('*.db')))}.db")

    return make


@pytest.fixture
def index(new_index):
    return new_index()


@pytest.fixture
def fleet(url):
    return Engine(url)
