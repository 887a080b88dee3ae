"""The public surface as plain data. `python -m tests.surface.describe` prints what a release pins of it."""

import dataclasses
import importlib
import inspect
import json
import re
import tempfile
from pathlib import Path

import pydantic
import typer.main

from jobqueue_tools.cli.main import build_app
from tests.support import cli
from tests.support.spools import BEFORE_ACCIDENT, BUSY, ROOT, ROTATED, case_log, crashed_copy, spool_with, stopped_copy

PACKAGES = ("jobqueue", "jobqueue_replay", "jobqueue_tools")
# The product makes these. Their constructors are not public.
MADE_BY_US = ("Event", "Job", "Queue", "Store", "Transaction")
PROTOCOL_METHODS = ("__contains__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__")
# The members of these JSON objects are named by the data: owners, jobs and attributes.
KEYED_BY_DATA = ("owners", "changes", "changed", "attributes", "*jobs")


def commands(group=None, words=()):
    group = group or typer.main.get_command(build_app())
    found = {" ".join(words) or "jobqueue": _parameters(group)}
    for name, command in getattr(group, "commands", {}).items():
        found |= {} if command.hidden else commands(command, (*words, name))
    return found


def _parameters(command):
    arguments, options = [], {}
    for one in command.params:
        if one.param_type_name == "argument":
            arguments.append({"required": one.required, "many": one.nargs == -1})
            continue
        for flag in () if one.hidden else (*one.opts, *one.secondary_opts):
            options[flag] = {
                "required": one.required,
                "takes_value": not one.is_flag,
                "repeats": one.multiple,
                "default": None if one.default is None else str(one.default),
                "choices": sorted(map(str, getattr(one.type, "choices", ()))),
            }
    return {"arguments": arguments, "options": options}


def python_names():
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            found |= _described(f"{package.__name__}.{name}", getattr(package, name))
    return found


def _described(name, thing):
    if not inspect.isclass(thing):
        return {name: _function(thing)}
    public = [member for member in dir(thing) if not member.startswith("_") or member in PROTOCOL_METHODS]
    described = {"bases": [base.__name__ for base in thing.__mro__[1:] if _is_public_base(base)]}
    described["members"] = sorted({*public, *_fields(thing)})
    if issubclass(thing, Exception):
        described["code"] = thing.code
    if thing.__name__ not in MADE_BY_US:
        described |= _function(thing)
    methods = {
        f"{name}.{member}": _function(getattr(thing, member))
        for member in public
        if inspect.isroutine(getattr(thing, member)) and _is_ours(getattr(thing, member)) and member[0] != "_"
    }
    return {name: described} | methods


def _is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("jobqueue")


def _is_public_base(base):
    return not _is_ours(base) or issubclass(base, Exception)


def _fields(thing):
    return [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []


def _function(thing):
    signature = inspect.signature(thing)
    positional, keywords = [], {}
    for one in signature.parameters.values():
        default = "required" if one.default is one.empty else repr(one.default)
        if one.kind is one.KEYWORD_ONLY:
            keywords[one.name] = default
        else:
            positional.append(f"{one.name}={default}")
    described = {"positional": positional, "keywords": keywords}
    if inspect.isclass(result := signature.return_annotation) and issubclass(result, pydantic.BaseModel):
        described["members"] = sorted(result.model_fields)
    return described


def documents(home):
    """The exit code and the JSON fields of each command, on the recorded spools."""
    busy, rotated = stopped_copy(BUSY, home / "busy"), stopped_copy(ROTATED, home / "rotated")
    crashed = crashed_copy(ROTATED, home / "crashed")
    damaged = spool_with(home / "damaged", case_log("bad-opcode") + b"101 9.0 Job Machine\n103 9.0 Cmd 1\n")
    (ads := home / "jobs.ads").write_text('Owner = "physics1"\nCmd = "/bin/true"\n')
    repository, index, snapshot = home / "repository", home / "index.db", home / "copy.tar.zst"
    calls = {
        "status": ["status", ROTATED, "--at", BEFORE_ACCIDENT],
        "status, refused": ["status", damaged],
        "shutdown-check": ["shutdown-check", busy, "--downtime", "20m", "--now", "2026-12-25T17:30:00Z"],
        "shutdown-check, unknown": ["shutdown-check", damaged],
        "check": ["check", damaged],
        "repair": ["repair", damaged],
        "log": ["log", ROTATED, "3.2"],
        "diff": ["diff", ROTATED, "--from", "2:0"],
        "index": ["index", busy, index],
        "sql": ["sql", index, "select * from jobs"],
        **{f"stats --by {by}": ["stats", BUSY, "--by", by] for by in ("owner", "host", "hold-reason")},
        "fleet": ["fleet", busy, home / "absent"],
        "backup": ["backup", rotated, repository],
        **{f"backups {verb}": ["backups", verb, repository] for verb in ("list", "verify")},
        "backups prune": ["backups", "prune", repository, "--keep", "1", "--dry-run"],
        "snapshot": ["snapshot", ROTATED, snapshot, "--at", BEFORE_ACCIDENT],
        "restore": ["restore", crashed, home / "restored", "--at", BEFORE_ACCIDENT, "--assume-stopped"],
        "migrate": [
            "migrate",
            stopped_copy(BUSY, home / "old"),
            home / "moved",
            "--allow-missing-accounts",
            "--drop-claims",
        ],
        "undelete": ["undelete", rotated, "3"],
        "submit": ["submit", busy, "--ads", ads],
        **{verb: [verb, busy, "2.0"] for verb in ("hold", "release")},
        "edit": ["edit", busy, "2.0", "--set", "JobPrio=1"],
        "rm": ["rm", busy, "2.0"],
        "rm, no such job": ["rm", busy, "2.0"],
        "compact": ["compact", busy],
    }
    found = {}
    for name, words in calls.items():
        result = cli.run(*words, "--json", code=None)
        printed = result.stdout.splitlines() if name == "log" else [result.stdout]
        fields = {field for text in printed for field in _fields_of(json.loads(text), "", "")}
        found[name] = {"exit": result.exit_code, "members": sorted(fields)}
    return found


def _fields_of(value, path, name):
    if isinstance(value, list):
        for item in value:
            yield from _fields_of(item, f"{path}[]", "")
    elif isinstance(value, dict):
        for key, item in value.items():
            shown = "*" if name in KEYED_BY_DATA else key
            yield from _fields_of(item, f"{path}.{shown}", "*jobs" if name == "changed" else shown)
    if path and value is not None and name != "*" and not re.search(r"\.(old|new)\b", path):
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def surface():
    with tempfile.TemporaryDirectory() as home:
        return {"commands": commands(), "python": python_names(), "documents": documents(Path(home))}


def documented(python):
    """Without the names, members and keywords that no page for users shows. A flag shows its keyword."""
    pages = [ROOT / "README.md", *(page for page in (ROOT / "docs").glob("*.md") if page.name != "architecture.md")]
    code = re.findall(r"(?s)```.*?```|`[^`]+`", "\n".join(page.read_text() for page in pages))
    shown = {*re.findall(r"\w+", " ".join(code).replace("-", "_").replace("__", " ")), *PROTOCOL_METHODS}
    kept = {name: dict(one) for name, one in python.items() if name.rpartition(".")[2] in shown}
    for one in kept.values():
        if "members" in one:
            one["members"] = [member for member in one["members"] if member in shown]
        if "keywords" in one:
            one["keywords"] = {keyword: default for keyword, default in one["keywords"].items() if keyword in shown}
    return kept


if __name__ == "__main__":
    found = surface()
    print(json.dumps(found | {"python": documented(found["python"])}, indent=1))
