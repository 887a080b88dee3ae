"""The manual says what the product does. tests/schedd/test_runbooks.py follows the runbooks."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import cli
from tests.support.manual import PAGES, blocks, examples
from tests.support.reference import COMMANDS, help_of, reference
from tests.support.spools import ROOT, SAMPLES


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "sample_spools")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(cli.JOBQUEUE).parent), prepend=os.pathsep)


def found_in_source(pattern):
    sources = (path for folder in ("jobqueue", "replay", "tools") for path in (ROOT / folder).rglob("*.py"))
    return {found for path in sources for found in re.findall(pattern, path.read_text())}


@pytest.mark.slow
def test_the_reference_is_not_stale():
    assert (ROOT / "docs/commands.md").read_text() == reference(), "run `make docs`"


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_each_command_has_an_example(words):
    assert re.search(rf"Example:\n    jobqueue {' '.join(words)}\s", help_of(words))


def test_each_code_is_listed():
    listed = set(
        re.findall(r"`([a-z-]+)`", "".join((ROOT / f"docs/{n}.md").read_text() for n in ("check", "scripting")))
    )
    assert found_in_source(r'\b(?:code=|Damage\(|_note\()"([a-z-]+)"') - listed == set()


@pytest.mark.slow
def test_inspecting(checkout):
    for example in examples((ROOT / "docs/inspecting.md").read_text()):
        if example.remark == "until Ctrl-C":
            with cli.running(*shlex.split(example.command)[1:], stdout=subprocess.PIPE) as process:
                assert b'"event": "present"' in process.stdout.readline()
        elif example.command.startswith("jobqueue"):
            done = subprocess.run(example.command, shell=True, capture_output=True, text=True)
            assert done.returncode == example.exit_code, (example, done.stderr)
            assert done.stdout or ">" in example.command


def test_output_that_is_shown(checkout):
    shown = [one for page in PAGES for block in blocks(page.read_text(), "console") for one in block.split("$ ")[1:]]
    assert shown
    for command, _, expected in (one.partition("\n") for one in shown):
        output = cli.run(*shlex.split(command)[1:], code=None).stdout
        assert re.fullmatch("(?s:.*)".join(map(re.escape, expected.split("...\n"))), output), output


@pytest.mark.parametrize(
    "code", [code for page in PAGES for code in blocks(page.read_text(), "python")], ids=lambda _: ""
)
def test_python(checkout, code):
    exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], anchor
