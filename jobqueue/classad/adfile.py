"""Ads from a user's file: as ``condor_q`` prints them with ``-long``, ``-json``, ``-jsonl`` or ``-xml``, or in the new
ClassAd syntax.

HTCondor's readers of whole files stop at a bad ad without a word, so they are given one ad at a time, or none.
"""

import json
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from io import TextIOWrapper
from pathlib import Path
from typing import Any, BinaryIO

from jobqueue.arguments import argument
from jobqueue.classad import syntax, values
from jobqueue.classad.values import Expr
from jobqueue.errors import InvalidValueError, JobQueueError, UnreadableError
from jobqueue.text import printable, to_text

MAX_BYTES = 256 << 20
_EXPRESSION_MARK = "\0expression\0"
_NOT_BLANK = re.compile(r"\S")
_BANNER = re.compile(r"(?m)^-- (?:Schedd|Submitter|Spool): .*")
# Where one of these comes twice, two ads have run together. Any other takes its last value, as in HTCondor.
_ONCE = ("owner", "cmd", "clusterid", "procid", "globaljobid")

UserAd = dict[str, object]


def read_text(path: Path, opener: Callable[[str, int], int] | None = None) -> str:
    """``-`` is standard input."""
    try:
        with open(sys.stdin.fileno() if str(path) == "-" else path, "rb", opener=opener) as file:
            return text_of(file, path)
    except OSError as error:
        raise UnreadableError(f"cannot read {path}: {error.strerror}") from error


def text_of(file: BinaryIO, path: object) -> str:
    text = TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape").read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise UnreadableError(f"{path} is larger than the limit of 256 MiB", code="limit")
    if "\0" in text:
        raise InvalidValueError(f"{path} holds zero bytes. If it was saved as UTF-16, save it as UTF-8")
    return text


def is_long_form(text: str) -> bool:
    return not re.match(r"\s*[\[{<]", _BANNER.sub("", text[:1000]))


def ads_in(text: str, path: object, *, json_expressions: bool) -> list[UserAd]:
    """With ``json_expressions``, a JSON string like ``"/Expr(A + 1)/"`` is an expression."""
    text = _BANNER.sub("", text)
    try:
        if listed := re.match(r"\s*\{(?=\s*\[)", text):  # as -long:new prints them
            if not text.rstrip().endswith("}"):
                raise InvalidValueError("it starts like a list of ads, and is cut short")
            ads = _from_new(text.rstrip()[listed.end() : -1])
        elif re.match(r"\s*(\{|\[\s*[{\]])", text):
            ads = _from_json(text, json_expressions)
        elif text.lstrip().startswith("<"):
            ads = _from_xml(text)
        else:
            ads = _from_new(text) if text.lstrip().startswith("[") else _from_long(text)
    except (JobQueueError, ValueError, RecursionError) as error:
        raise InvalidValueError(f"{path}: {error}") from error
    return ads


def as_classad(ad: UserAd) -> Any:
    return syntax.classad((values.checked_name(name), values.encode(value)) for name, value in ad.items())


def _from_long(text: str) -> list[UserAd]:
    ads: list[UserAd] = [{}]
    seen: dict[str, str] = {}  # each name's first spelling
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.startswith("***"):
            ads.append({})
            seen.clear()
        elif not line.lstrip().startswith("#"):
            try:
                lower, name, value = _attribute(line)
                if lower in seen and lower in _ONCE:
                    raise InvalidValueError(f"{name} comes twice in one ad; an empty line parts two ads")
                ads[-1][seen.setdefault(lower, name)] = value
            except JobQueueError as error:
                raise InvalidValueError(f"line {number}: {error}") from error
    return [ad for ad in ads if ad]


@lru_cache(maxsize=8192)
def _attribute(line: str) -> tuple[str, str, Expr]:
    name, equals, value = (part.strip() for part in line.partition("="))
    if not equals:
        raise InvalidValueError(f"expected NAME = VALUE, not: {printable(line[:80])}")
    return name.lower(), values.checked_name(name), Expr(to_text(syntax.checked_value(value)))


def _from_new(text: str) -> list[UserAd]:
    from jobqueue.classad.library import classad2

    try:
        # As one list, because reading ad after ad stops at a bad one without a word.
        parsed = classad2.ClassAd("[ads={" + re.sub(r"(?m)\](?=\s*^\s*\[)", "],", text) + "}]")["ads"]
    except classad2.ClassAdException:
        raise InvalidValueError("it starts like ads in the new ClassAd syntax, but does not parse") from None
    if not all(isinstance(ad, classad2.ClassAd) for ad in parsed):
        raise InvalidValueError("it holds something other than ads")
    return list(map(_from_classad, parsed))


def _from_xml(text: str) -> list[UserAd]:
    from xml.etree import ElementTree

    from jobqueue.classad.library import classad2

    ads: list[UserAd] = []
    for document in filter(str.strip, re.split(r"(?<=</classads>)", text)):
        try:
            elements = list(ElementTree.fromstring(document.strip()))
        except ElementTree.ParseError as error:
            raise InvalidValueError(f"it starts like XML, but does not parse: {error}") from None
        for element in elements:
            # In HTCondor's own spelling, whatever tool has been through the file.
            one = ElementTree.tostring(element, encoding="unicode").replace(" />", "/>")
            ad = classad2.parseOne(f"<classads>{one}</classads>", classad2.ParserType.XML)
            if element.tag != "c" or len(ad) != len({attribute.get("n", "").lower() for attribute in element}):
                raise InvalidValueError(f"HTCondor cannot read all of its ad number {len(ads) + 1}")
            ads.append(_from_classad(ad))
    return ads


def _from_classad(ad: Any) -> UserAd:
    return {name: Expr(to_text(syntax.unparsed(ad.lookup(name)))) for name in ad}


def _from_json(text: str, json_expressions: bool) -> list[UserAd]:
    # Only the escaped slashes tell an expression from a string, and decoding loses them.
    start = r'(?<!\\)"\\?/Expr\(' if json_expressions else r'(?<!\\)"\\/Expr\('
    marked, expressions = re.subn(start, lambda _: json.dumps(_EXPRESSION_MARK)[:-1], text)
    if not expressions and (found := re.search(r'(?<!\\)"/Expr\(.*?\)/"', text)):
        raise InvalidValueError(
            f"{printable(found[0][:80])} may be a string, or an expression whose \\/ a JSON tool has rewritten as /. "
            f"If it is an expression, give {argument('json_expressions', True)}"
        )
    ads, decoder, place = [], json.JSONDecoder(), 0
    # One ad a line, or the output of several commands, is several documents.
    while following := _NOT_BLANK.search(marked, place):
        parsed, place = decoder.raw_decode(marked, following.start())
        ads += parsed if isinstance(parsed, list) else [parsed]
    if not all(isinstance(ad, dict) for ad in ads):
        raise InvalidValueError("it holds something other than ads")
    return [_with_expressions(ad) for ad in ads]


def _with_expressions(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(_EXPRESSION_MARK):
        from jobqueue.classad.library import classad2

        try:
            tree = classad2.ExprTree(value.removeprefix(_EXPRESSION_MARK).removesuffix(")/"))
        except classad2.ClassAdException:
            raise InvalidValueError(
                f"this is no ClassAd expression: {printable(value.removeprefix(_EXPRESSION_MARK))}"
            ) from None
        return Expr(to_text(syntax.unparsed(tree)))
    if isinstance(value, dict):
        return {name: _with_expressions(item) for name, item in value.items()}
    return [_with_expressions(item) for item in value] if isinstance(value, list) else value
