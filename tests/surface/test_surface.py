"""What a release offered, every later one offers. released.json is replaced only at a release, and then only grows."""

import importlib
import json
import pkgutil
from pathlib import Path

import pytest

from tests.support import cli
from tests.support.spools import BUSY, ROOT
from tests.surface import describe

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())
# The corrections of docs/upgrading.md that change a default. Without --retire-source, no choice means what it did.
RELEASED["commands"]["migrate"]["options"]["--keep-claims"]["default"] = None
RELEASED["python"]["jobqueue_tools.migrate"]["keywords"]["keep_claims"] = "None"


@pytest.fixture(scope="module")
def today():
    # A folder that is named like a public function would take that function's place once it is imported.
    for package in map(importlib.import_module, describe.PACKAGES):
        for module in pkgutil.iter_modules(package.__path__):
            if module.ispkg:
                importlib.import_module(f"{package.__name__}.{module.name}")
    return describe.surface()


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_command(today, name):
    was, now = RELEASED["commands"][name], today["commands"][name]
    for flag, old in was["options"].items():
        new = now["options"][flag]
        assert {*old["choices"]} <= {*new["choices"]}, flag
        assert new["required"] <= old["required"], flag
        assert new["repeats"] >= old["repeats"], flag
        assert (new["takes_value"], new["default"]) == (old["takes_value"], old["default"]), flag
    assert [flag for flag, new in now["options"].items() if new["required"] and flag not in was["options"]] == []
    assert len(now["arguments"]) >= len(was["arguments"])
    for old, new in zip(was["arguments"], now["arguments"], strict=False):
        assert new["required"] <= old["required"]
        assert new["many"] >= old["many"]
    assert not any(new["required"] for new in now["arguments"][len(was["arguments"]) :])


@pytest.mark.parametrize("name", RELEASED["python"])
def test_python_name(today, name):
    was, now = RELEASED["python"][name], today["python"][name]
    for kind in ("members", "bases"):
        assert {*was.get(kind, ())} <= {*now.get(kind, ())}
    assert now.get("code") == was.get("code")
    if "positional" in was:
        old, new = (dict(one.split("=", 1) for one in side["positional"]) for side in (was, now))
        assert list(new)[: len(old)] == list(old)
        old, new = old | was["keywords"], new | now["keywords"]
        defaults = {argument: default for argument, default in old.items() if default != "required"}
        assert old.keys() <= new.keys()
        assert defaults.items() <= new.items()
        assert "required" not in [new[argument] for argument in new.keys() - old.keys()]


@pytest.mark.parametrize("name", RELEASED["documents"])
def test_document(today, name):
    was, now = RELEASED["documents"][name], today["documents"][name]
    assert now["exit"] == was["exit"]
    assert {*was["members"]} - {*now["members"]} == set()


def test_restore_as_a_released_migrate_calls_it_on_the_other_host(tmp_path):
    call = [
        *("restore", "--json", "--for-migrate", "--drop-claims", "--assume-stopped", "--allow-missing-accounts"),
        *("--old-spool=/srv/ap1/spool", "--new-spool=/new/spool", f"--new-log={tmp_path}/log/job_queue.log"),
        *("--old-uid-domain=example.org", "--uid-domain=new.org", "--filesystem-domain=new.org", "--map-path=/a=/b"),
        *("--", "-", tmp_path / "spool"),
    ]
    snapshot = (ROOT / "tests/formats/1/snapshot.tar.zst").read_bytes()
    first, again = (json.loads(cli.run(*call, stdin=snapshot).stdout) for _ in range(2))
    assert {*RELEASED["python"]["jobqueue_tools.migrate"]["members"]} <= first.keys()
    assert (first["jobs"], first["already_there"], again["already_there"]) == (30, False, True)
    arrived = cli.ads(tmp_path / "log/job_queue.log")
    assert arrived.keys() == cli.ads(BUSY).keys()
    assert arrived["15.0"]["Iwd"] == "/new/spool/15/0/cluster15.proc0.subproc0"
