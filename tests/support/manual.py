"""The examples in the manual's pages."""

import re
from typing import NamedTuple

from tests.support.spools import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


class Example(NamedTuple):
    command: str
    remark: str

    @property
    def exit_code(self):
        return int(self.remark.removeprefix("exits ")) if self.remark.startswith("exits ") else 0


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def examples(text):
    lines = (line.partition("  # ") for block in blocks(text, "sh") for line in block.splitlines())
    return [Example(command.strip(), remark) for command, _, remark in lines]


def sections(name):
    """A runbook's examples, by the heading that they stand under."""
    parts = re.split(r"(?m)^#+ (.*)$", (ROOT / f"docs/runbooks/{name}.md").read_text())
    return {heading: found for heading, text in zip(parts[1::2], parts[2::2], strict=True) if (found := examples(text))}


def fits(output, shown):
    """In what a page shows, "..." stands for anything."""
    return re.fullmatch("(?s:.*)".join(map(re.escape, re.split(r"\.\.\.\n?", shown))), output)
