"""Ads from a user's file: as ``condor_q -long`` or ``-json`` prints them, or in the new ClassAd syntax."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from jobqueue.classad import syntax, values
from jobqueue.classad.values import Expr
from jobqueue.errors import InvalidValueError, JobQueueError, UnreadableError
from jobqueue.text import printable, to_text

MAX_BYTES = 256 << 20
_EXPRESSION_MARK = "\0expression\0"

UserAd = dict[str, object]


def read_ads(path: Path) -> list[UserAd]:
    """``-`` is standard input."""
    try:
        with open(
            sys.stdin.fileno() if str(path) == "-" else path, encoding="utf-8-sig", errors="surrogateescape"
        ) as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UnreadableError(f"cannot read {path}: {error.strerror}") from error
    if len(text) > MAX_BYTES:
        raise UnreadableError(f"{path} is larger than the limit of 256 MiB", code="limit")
    if "\0" in text:
        raise InvalidValueError(f"{path} holds zero bytes. If it was saved as UTF-16, save it as UTF-8")
    is_json = re.match(r"\s*(\{|\[\s*[{\]])", text)
    try:
        ads = _from_json(text) if is_json else _from_new(text) if text.lstrip().startswith("[") else _from_long(text)
    except (JobQueueError, ValueError, RecursionError) as error:
        raise InvalidValueError(f"{path}: {error}") from error
    if not ads:
        raise InvalidValueError(f"{path} holds no ad")
    return ads


def as_classad(ad: UserAd) -> Any:
    return syntax.classad((values.checked_name(name), values.encode(value)) for name, value in ad.items())


def _from_long(text: str) -> list[UserAd]:
    ads: list[UserAd] = [{}]
    seen: set[str] = set()
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.startswith("*** "):
            ads.append({})
            seen.clear()
        elif not line.lstrip().startswith("#"):
            name, equals, value = (part.strip() for part in line.partition("="))
            try:
                if not equals:
                    raise InvalidValueError(f"expected NAME = VALUE, not: {printable(line[:80])}")
                if name.lower() in seen:
                    raise InvalidValueError(f"{name} comes twice in one ad; an empty line parts two ads")
                values.checked_name(name)
                ads[-1][name] = Expr(to_text(syntax.expression(value)))
            except JobQueueError as error:
                raise InvalidValueError(f"line {number}: {error}") from error
            seen.add(name.lower())
    return [ad for ad in ads if ad]


def _from_new(text: str) -> list[UserAd]:
    import classad2

    try:
        # As one list, because reading ad after ad stops at a bad one without a word.
        parsed = classad2.ClassAd("[ads={" + re.sub(r"(?m)\](?=\s*^\s*\[)", "],", text) + "}]")["ads"]
    except classad2.ClassAdException:
        raise InvalidValueError("it starts like ads in the new ClassAd syntax, but does not parse") from None
    if not all(isinstance(ad, classad2.ClassAd) for ad in parsed):
        raise InvalidValueError("it holds something other than ads")
    return [{name: Expr(to_text(syntax.unparsed(ad.lookup(name)))) for name in ad} for ad in parsed]


def _from_json(text: str) -> list[UserAd]:
    # Only the escaped slashes tell an expression from a string, and decoding loses them.
    marked, expressions = re.subn(r'(?<!\\)"\\/Expr\(', lambda _: json.dumps(_EXPRESSION_MARK)[:-1], text)
    if not expressions and (found := re.search(r'(?<!\\)"/Expr\(.*?\)/"', text)):
        raise InvalidValueError(
            f"{printable(found[0][:80])} may be a string, or an expression whose \\/ a JSON tool has rewritten as /. "
            "Use the output of condor_q -json as it is, or of condor_q -long"
        )
    parsed = json.loads(marked)
    ads = parsed if isinstance(parsed, list) else [parsed]
    if not all(isinstance(ad, dict) for ad in ads):
        raise InvalidValueError("it holds something other than ads")
    return [_with_expressions(ad) for ad in ads]


def _with_expressions(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(_EXPRESSION_MARK):
        import classad2

        try:
            tree = classad2.ExprTree(value.removeprefix(_EXPRESSION_MARK).removesuffix(")/"))
        except classad2.ClassAdException:
            raise InvalidValueError(f"this is no ClassAd expression: {printable(value[12:])}") from None
        return Expr(to_text(syntax.unparsed(tree)))
    if isinstance(value, dict):
        return {name: _with_expressions(item) for name, item in value.items()}
    return [_with_expressions(item) for item in value] if isinstance(value, list) else value
