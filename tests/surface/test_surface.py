"""What a release's user docs showed, every later one offers. released.json is replaced only at a release."""

import importlib
import json
import pkgutil
from pathlib import Path

import pytest

from tests.surface import describe

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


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
        assert new["takes_value"] == old["takes_value"], flag
        assert new["default"] == old["default"], flag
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
        defaults = {name: default for name, default in old.items() if default != "required"}
        assert old.keys() <= new.keys()
        assert defaults.items() <= new.items()
        assert "required" not in [new[argument] for argument in new.keys() - old.keys()]


@pytest.mark.parametrize("name", RELEASED["documents"])
def test_document(today, name):
    was, now = RELEASED["documents"][name], today["documents"][name]
    assert now["exit"] == was["exit"]
    assert {*was["members"]} - {*now["members"]} == set()
