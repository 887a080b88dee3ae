"""Values as ``condor_q -json`` writes them."""

import json
import re
from typing import Any

from jobqueue.classad import syntax, values
from jobqueue.classad.types import Value
from jobqueue.text import to_text

_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
SAME_IN_JSON = re.compile(rb'0|[1-9][0-9]{0,17}|"[ !#-\[\]-~]*+"')
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def json_text(value: Value) -> str:
    """Indented to stand as a member of an object."""
    if SAME_IN_JSON.fullmatch(value):
        return value.decode()
    if syntax.is_string(value):
        return json_string(to_text(syntax.unquote(value)))
    tidy = values.tidy(value)
    if tidy != values.ERROR and syntax.is_literal(value):
        return "null" if tidy == values.UNDEFINED else tidy.decode()
    if syntax.is_too_large(value):
        return f'"\\/Expr({json_string(to_text(value))[1:-1]})\\/"'
    member = syntax.classad([("x", value)]).printJson().strip().removeprefix('{\n  "x": ').removesuffix("\n}")
    return _escaped(to_text(syntax.from_classad2(member)))


def json_value(value: Value | None) -> Any:
    if value is None:
        return None
    if value.isdigit() and len(value) < 19:
        return int(value)
    return json.loads(json_text(value))


def json_string(text: str) -> str:
    return _escaped(_as_json(text))


def _escaped(text: str) -> str:
    return text if text.isprintable() else _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
