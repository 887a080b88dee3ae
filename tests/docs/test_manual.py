"""The manual says what the product does. tests/schedd/test_runbooks.py follows the runbooks."""

import os
import re
import shlex
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

from jobqueue import Store
from jobqueue_tools import backup, restore
from tests.support import cli
from tests.support.manual import PAGES, blocks, examples, fits, sections
from tests.support.reference import COMMANDS, help_of, reference
from tests.support.spools import ROOT, SAMPLES, submit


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


@pytest.mark.parametrize("package", ["jobqueue", "jobqueue_replay", "jobqueue_tools"])
def test_each_public_name_is_listed(package):
    row = re.search(rf"(?m)^\| `{package}` \|(.*)", (ROOT / "docs/python.md").read_text())[1]
    names = {name for name in import_module(package).__all__ if not name.endswith("Error")}
    assert set(re.findall(r"`(\w+)`", row)) == names


def test_each_code_is_listed():
    listed = set(
        re.findall(r"`([a-z-]+)`", "".join((ROOT / f"docs/{n}.md").read_text() for n in ("check", "scripting")))
    )
    assert found_in_source(r'\b(?:code=|Damage\(|_note\()"([a-z-]+)"') - listed == set()


@pytest.mark.slow
@pytest.mark.parametrize("page", ["inspecting", "configuration"])
def test_commands_for_a_checkout(checkout, page):
    for example in examples((ROOT / f"docs/{page}.md").read_text()):
        if example.remark == "until Ctrl-C":
            with cli.running(*shlex.split(example.command)[1:], stdout=subprocess.PIPE) as process:
                assert b'"event": "present"' in process.stdout.readline()
        elif example.command.startswith("jobqueue"):
            done = subprocess.run(example.command, shell=True, capture_output=True, text=True)
            assert done.returncode == example.exit_code, (example, done.stderr)
            assert done.stdout or ">" in example.command


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_output_that_is_shown(checkout, page):
    shown = [one for block in blocks(page.read_text(), "console") for one in re.split(r"(?m)^\$ ", block)[1:]]
    for command, _, expected in (one.partition("\n") for one in shown):
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert fits(done.stdout or done.stderr, expected), done


@pytest.mark.slow
def test_the_runbooks_review(checkout, tmp_path):
    with Store.open("lost", create=True) as store:
        for _ in range(3):
            submit(store)
        backup("lost", "backups")
        store.claim("w").complete()
    restore("backups", "spool", retire_source=True)
    Path("config").write_text(f"LOCAL_DIR = {tmp_path}\nDAEMON_LIST = MASTER SCHEDD\n")
    variables = {"JOBQUEUE_CONFIGS": str(tmp_path / "config"), "JOB": "2.0"}
    for step in sections("failover")["Review the held jobs"]:
        assert subprocess.run(step.command, shell=True, env=os.environ | variables).returncode == step.exit_code, step
    assert {job: ad["JobStatus"] for job, ad in cli.ads("spool").items()} == {"3.0": 1}
    assert list(Path("letters").iterdir())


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
