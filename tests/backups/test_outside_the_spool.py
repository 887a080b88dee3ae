"""Sandboxes under ALTERNATE_JOB_SPOOL, history files elsewhere, and included paths."""

import shutil

import pytest

from tests.support import cli
from tests.support.cli import document, run
from tests.support.spools import JOB, changing, sandbox, submit_spooled, tree

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("way", ["backup", "snapshot"])]
KEPT = "job_queue.log.outside"


def knobs_of(site):
    return [
        *("--knob", f'ALTERNATE_JOB_SPOOL=ifThenElse(ClusterId == 2, "{site}/big", undefined)'),
        *("--knob", f"HISTORY={site}/done/jobs", "--knob", f"SEC_CREDENTIAL_DIRECTORY_OAUTH={site}/oauth"),
    ]


@pytest.fixture
def old(tmp_path):
    site = tmp_path / "old"
    (site / "spool").mkdir(parents=True)
    with changing(site / "spool") as tx:
        submit_spooled(tx, site / "spool")
        submit_spooled(tx, site / "big")
        tx.submit(JOB | {"Cmd": f"{site}/big/tools/run"})
    for path in ("done/jobs", "done/jobs.20261225T101500", "done/other", "oauth/ann/a.top", "etc/config"):
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(path)
    (site / "oauth/ann/a.top").chmod(0o600)
    sandbox(site / "big", 9).mkdir(parents=True)  # another schedd's
    return site


@pytest.fixture
def copy(old, tmp_path, way):
    run(way, old / "spool", tmp_path / "copy", *knobs_of(old), "--include", old / "oauth", "--include", old / "etc")
    return tmp_path / "copy"


def files_in(folder):
    return {name: content.decode() for name, content in tree(folder).items() if content and "spool/" not in name}


def test_they_go_where_the_new_configuration_wants_them(old, copy, tmp_path):
    new = tmp_path / "new"
    plan = document(
        "restore",
        copy,
        new / "spool",
        *knobs_of(new),
        "--map-path",
        f"{old}/etc={new}/etc",
        "--dry-run",
        "--keep-source",
    )
    assert not new.exists()
    assert str(sandbox(new / "big", 2)) not in plan["missing_paths"]
    assert {f"{new}/big", f"{new}/done/jobs", f"{new}/oauth", f"{new}/etc"} <= set(plan["placed_outside"])
    run("restore", copy, new / "spool", *knobs_of(new), "--map-path", f"{old}/etc={new}/etc", "--keep-source")
    assert files_in(new) == {name: text for name, text in files_in(old).items() if name != "done/other"}
    assert (new / "oauth/ann/a.top").stat().st_mode & 0o777 == 0o600
    ads = cli.ads(new / "spool")
    assert [ads["1.0"]["Iwd"], ads["2.0"]["Iwd"]] == [str(sandbox(new / "spool", 1)), str(sandbox(new / "big", 2))]
    assert ads["3.0"]["Cmd"] == f"{old}/big/tools/run"
    assert not [*new.rglob("*staging*"), *new.glob("big/9"), *new.glob(f"spool/{KEPT}")]


def test_without_a_configuration_all_stays_inside_the_new_spool(old, copy, tmp_path):
    before = tree(old)
    assert "HISTORY was" in run("restore", copy, new := tmp_path / "trial", "--keep-source").stderr
    assert tree(old) == before
    assert cli.ads(new)["2.0"]["Iwd"] == str(sandbox(new, 2))
    assert (sandbox(new, 2) / "input").read_text() == "of 2.0"
    assert (new / "history.20261225T101500").read_text() == "done/jobs.20261225T101500"
    assert (new / f"{KEPT}{old}/oauth/ann/a.top").read_text() == "oauth/ann/a.top"
    assert (new / KEPT).stat().st_mode & 0o777 == 0o700


def test_in_place_everything_comes_back(old, copy):
    before = files_in(old)
    shutil.rmtree(old)
    run("restore", copy, old / "spool")
    assert files_in(old) == {name: text for name, text in before.items() if name != "done/other"}


def test_nothing_is_overwritten_and_no_link_is_followed(old, copy, tmp_path):
    shutil.rmtree(old / "spool")
    (old / "done/jobs").write_text("newer history")
    (sandbox(old / "big", 2) / "input").write_text("someone else's")
    shutil.rmtree(old / "oauth/ann")
    (tmp_path / "elsewhere").mkdir()
    (old / "oauth/ann").symlink_to(tmp_path / "elsewhere")
    before = files_in(old)
    assert document("restore", copy, old / "spool", code=1)["held"] == ["2.0"]
    assert (files_in(old), tree(tmp_path / "elsewhere")) == (before, {})
    kept = files_in(old / f"spool/{KEPT}{old}")
    assert sorted(kept.values()) == ["done/jobs", "oauth/ann/a.top", "of 2.0"]


def test_a_sandbox_in_the_spool_goes_to_the_new_hosts_alternate(spool, tmp_path, way):
    run(way, spool, tmp_path / "copy")
    run("restore", tmp_path / "copy", tmp_path / "new/spool", *knobs_of(tmp_path / "new"), "--keep-source")
    assert cli.ads(tmp_path / "new/spool")["2.0"]["Iwd"] == str(sandbox(tmp_path / "new/big", 2))
    assert (sandbox(tmp_path / "new/big", 2) / "input").read_text() == "of 2.0"


def test_a_path_to_include_that_is_not_there(spool, tmp_path, way):
    missing = document(way, spool, tmp_path / "copy", "--include", tmp_path / "typo", code=1)["missing"]
    assert [one["path"] for one in missing] == [str(tmp_path / "typo")]


def test_history_is_found_in_a_copy_of_a_spool_that_has_two_paths(spool, tmp_path, way):
    run("rm", spool, "2.0")
    (link := tmp_path / "link").symlink_to(spool)
    for number, (named, configured) in enumerate([(link, spool), (spool, link)]):
        run(way, named, copy := tmp_path / f"copy{number}", "--knob", f"HISTORY={configured}/history")
        assert run("history", copy, "-af", "ClusterId").stdout == "2\n"


def test_a_sandbox_that_is_needed_and_gone_is_missing(spool, tmp_path, way):
    shutil.rmtree(sandbox(spool, 2))
    assert [one["job"] for one in document(way, spool, tmp_path / "copy", code=1)["missing"]] == ["2.0"]
