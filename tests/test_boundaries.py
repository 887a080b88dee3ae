"""Facts that have one home in the source. import-linter holds the layers; these are what it cannot see."""

import re

import pytest

from tests.support.spools import ROOT

SOURCES = sorted(path for folder in ("jobqueue", "replay", "tools") for path in (ROOT / folder).rglob("*.py"))


@pytest.mark.parametrize(
    ("spelling", "homes"),
    [
        (r"(?<![\w.,])10(?:[1-7](?![\w,])|\[|\(\?|\(\[)", {"jobqueue/log/records.py"}),
    ],
    ids=["opcodes"],
)
def test_one_home(spelling, homes):
    assert {str(path.relative_to(ROOT)) for path in SOURCES if re.search(spelling, path.read_text())} == homes
