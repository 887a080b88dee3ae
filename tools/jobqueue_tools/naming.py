"""Warnings that name jobs or clusters. A merge has to tell them again, under the numbers that it gives."""

import heapq
from collections.abc import Collection, Mapping

from jobqueue.log import keys
from jobqueue.log.keys import Key
from jobqueue.text import MOST_NAMED, some_of


class _Naming(str):
    parts: tuple[str, Collection[Key], str]


def naming(before: str, ads: Collection[Key], after: str = "") -> str:
    warning = _Naming(before + _listed(ads, {}) + after)
    warning.parts = before, ads, after
    return warning


def renumbered(warning: str, numbers: Mapping[int, int]) -> str:
    if not isinstance(warning, _Naming):
        return warning
    before, ads, after = warning.parts
    return before + _listed(ads, numbers) + after


def _listed(ads: Collection[Key], numbers: Mapping[int, int]) -> str:
    names = []
    for cluster, proc in heapq.nsmallest(MOST_NAMED, map(keys.numbers, ads)):
        new, rest = numbers.get(cluster, cluster), f".{proc}" if proc >= 0 else ""
        names.append(f"{new}{rest}" if new == cluster else f"{new}{rest} (was {cluster}{rest})")
    return some_of(names, of=len(ads))
