"""The options with which a DAG's manager starts DAGMan."""

import os
import re
from dataclasses import dataclass
from typing import Self

from jobqueue.classad import values
from jobqueue.model.ad import Ad
from jobqueue.model.lifecycle import Changes

_WORD = re.compile(r"(?:[^\s']|'[^']*')+")
_QUOTED = re.compile(r"'((?:[^']|'')*)'")


@dataclass(frozen=True)
class Options:
    words: list[str]
    environment: dict[str, str]  # by names in upper case
    folder: str

    @classmethod
    def of(cls, manager: Ad) -> Self:
        words = _words(manager.string("Arguments")) or (manager.string("Args") or "").split()
        variables = _words(manager.string("Environment")) or (manager.string("Env") or "").split(";")
        pairs = (variable.partition("=") for variable in variables)
        return cls(words, {name.upper(): value for name, _, value in pairs}, manager.string("Iwd") or "/")

    def has(self, flag: str) -> bool:
        """DAGMan takes any letter case, and a flag may go on after the part that is given here."""
        return any(word.lower().startswith(flag) for word in self.words)

    def value(self, flag: str) -> str | None:
        pairs = zip(self.words, self.words[1:], strict=False)
        return next((value for word, value in reversed(list(pairs)) if word.lower().startswith(flag)), None)

    @property
    def is_wrapped(self) -> bool:
        """Then a program of the site's chooses the options, and the ad shows at most the DAG's file."""
        return "-dag" not in map(str.lower, self.words)

    @property
    def dag_files(self) -> list[str]:
        if self.is_wrapped:
            return [self.path(word) for word in self.words if word.endswith(".dag")][:1]
        pairs = zip(self.words, self.words[1:], strict=False)
        return [self.path(name) for flag, name in pairs if flag.lower() == "-dag"]

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.folder, name))


def dag_files(manager: Ad) -> list[str]:
    return Options.of(manager).dag_files


def into_recovery(manager: Ad) -> Changes:
    """Make DAGMan go on from its nodes' log although its lock file is gone, where its other options allow that."""
    options, name = Options.of(manager), "Arguments" if manager.string("Arguments") else "Args"
    if options.is_wrapped or options.has("-dorecov") or options.has("-load_save"):
        return {}
    return {name: values.encode(f"{manager.string(name)} -DoRecov")}


def _words(text: str | None) -> list[str]:
    """In HTCondor's newer syntax single quotes group words, and two of them in a group stand for one."""
    return [_QUOTED.sub(lambda group: group[1].replace("''", "'"), word) for word in _WORD.findall(text or "")]
