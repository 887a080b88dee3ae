"""The bridge between the log's old ClassAd syntax and ``classad2``, HTCondor's own parser and evaluator.

``classad2``'s old-syntax parser accepts trailing junk, so values are rewritten for its strict new-syntax parser.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Any

from jobqueue.classad.types import Name, Value
from jobqueue.errors import ExpressionError
from jobqueue.text import printable, to_bytes, to_text

# A backslash stands for itself, except before a quote that does not end the line.
STRING = rb'"[^"]*+(?:(?<=\\)"(?!\Z)[^"]*+)*(?:(?<!\\)"|"\Z)'
INTEGER = rb"(?:0|-?[1-9][0-9]{0,17}+)"
REAL = rb"-?(?:0|[1-9][0-9]*+)\.[0-9]++(?:[eE][-+]?[0-9]{1,2})?"
# Far more than this overflows the parser's stack, which would take the process with it.
MAX_OPERATORS = 20_000
_PARSER_DEPTH = 500
_SHORTEST_TOO_DEEP = 300

_STRING = re.compile(STRING)
_BRACKET = re.compile(rb"[][(){}]")
_CLOSERS = {b"(": b")", b"[": b"]", b"{": b"}"}
_SIGNS = re.compile(rb"[-+!~]+")
_WORD_OPERATOR = re.compile(rb"(?i)\bis(?:nt)?\b")
# A stray character, two operands side by side, or an operator at the end.
_NOT_WHOLE = re.compile(rb"[^][(){}\w\s.,;:?'=!~<>&|^%*/+-]|\w\s+\w|[])}]\s*\w|[^])}\w']\Z")
_LITERAL = re.compile(b"|".join((INTEGER, STRING, REAL, b"(?i:true|false|undefined|error)")))
_TOKEN = re.compile(
    rb"(?P<string>%s)|(?P<name>%s)|(?P<comment>//.*|/\*.*?\*/)|(?P<bad>[\"']|/\*)"
    rb"|(?P<padded>(?<![\w.])0(?:[xX][0-9a-fA-F]*+(?!\.)|[0-9]++(?![.eE])))|[0-9.][eE][-+]?[0-9]++"
    % (STRING, STRING.replace(b'"', b"'"))
)
# A leading zero is an error, except in a negative number.
_ENDS_IN_SIGN = re.compile(rb"(?:\A|[^\w)\]}\"'\s])\s*-\Z")
_NAME_QUOTE = b"'"
_OPERATOR = re.compile(rb"[-+*/%&|^<>=!~?]+|[.\[]")
_REFERENCE = re.compile(rb"%s|(?<![\w])([A-Za-z_]\w*+)\s*+(\(?)|(')" % STRING)
_NOT_ATTRIBUTES = frozenset(("true", "false", "undefined", "error", "is", "isnt", "my", "target"))
_UNPREDICTABLE = re.compile(rb"\b(?:eval|random|unresolved)\s*\(|\b(?:my|self|root|toplevel)\b\s*+(?!\.)", re.I)
# classad2 takes only valid Unicode, so other bytes travel through it as private-use characters.
_TO_PRIVATE = {0xDC00 + byte: 0x10FF00 + byte for byte in range(0x80, 0x100)}
_FROM_PRIVATE = {private: surrogate for surrogate, private in _TO_PRIVATE.items()}
_JOINTS = re.compile(rb"""(?:"[^"]*")|'[^']*'|=\?=|&&|\|\||[?()\[\]{}]""")


def is_literal(value: bytes) -> bool:
    return _LITERAL.fullmatch(value) is not None


def is_string(value: Value) -> bool:
    return value.startswith(b'"') and is_literal(value)


def reference(name: Name) -> Value:
    """The expression that reads an attribute."""
    return Value(to_bytes(name))


def unquote(literal: Value) -> bytes:
    return literal[1:-1].replace(b'\\"', b'"')


def quote(string: bytes) -> Value:
    return Value(b'"' + string.replace(b'"', b'\\"') + b'"')


@lru_cache(maxsize=4096)
def is_valid(value: bytes) -> bool:
    """Would a schedd accept this as an attribute's value?"""
    if b"\0" in value:
        return False
    if is_literal(value):
        return True
    if is_too_large(value):
        return _looks_whole(value)
    text = _in_new_syntax(value)
    # Junk that closes one of these wrappers cannot also close the other.
    return text is not None and _parses(f"[x={text}]") and _parses(f"[x=({text})]")


def is_too_large(value: bytes) -> bool:
    """Is it beyond our parser? Such a value stays as it is written, and evaluates to ``error``."""
    return len(value) > _SHORTEST_TOO_DEEP and (_operators(value) > MAX_OPERATORS or is_too_deep(value))


def is_too_deep(value: bytes) -> bool:
    """HTCondor 23 reads deeper nesting than 25, whose parser is ours."""
    return len(value) > _SHORTEST_TOO_DEEP and _is_too_deep(value)


def is_too_long_a_chain(value: bytes) -> bool:
    """A schedd loads 20,000 clauses in a row, and overflows its stack on 50,000."""
    if len(value) <= MAX_OPERATORS or _operators(value) <= MAX_OPERATORS:
        return False
    return max(Counter(_OPERATOR.findall(_STRING.sub(b"0", value))).values()) > MAX_OPERATORS


def is_hard_to_evaluate(value: bytes) -> bool:
    """An evaluation gives up at a depth that a few hundred clauses reach."""
    return len(value) > _SHORTEST_TOO_DEEP and (_operators(value) > _SHORTEST_TOO_DEEP or is_too_deep(value))


def _operators(value: bytes) -> int:
    return len(_OPERATOR.findall(_STRING.sub(b"0", value)))


@lru_cache(maxsize=256)
def _is_too_deep(value: bytes) -> bool:
    bare, depth, deepest = _STRING.sub(b"0", value), 0, 0
    for bracket in _BRACKET.findall(bare):
        depth += 1 if bracket in b"([{" else -1
        deepest = max(deepest, depth)
    # The parser goes three levels down for a bracket, and one for a condition or a sign. Whether conditions lie
    # inside each other only it can tell.
    if 3 * deepest + bare.count(b"?") + max(map(len, _SIGNS.findall(bare)), default=0) < _PARSER_DEPTH - 20:
        return False
    if _operators(value) > MAX_OPERATORS:
        return 3 * deepest >= _PARSER_DEPTH
    return (text := _in_new_syntax(value)) is not None and not _parses(f"[x=({text})]")


def _looks_whole(value: bytes) -> bool:
    """What can be checked without a parser, which is enough to see a line that was cut or spliced."""
    bare, closers = _WORD_OPERATOR.sub(b"==", _STRING.sub(b"0", value)).strip(), []
    for bracket in _BRACKET.findall(bare):
        if bracket in _CLOSERS:
            closers.append(_CLOSERS[bracket])
        elif not closers or closers.pop() != bracket:
            return False
    return not closers and not _NOT_WHOLE.search(bare)


def expression(text: str) -> Value:
    """A user's expression, checked, that is to be evaluated."""
    if is_too_large(value := checked_value(text)):
        raise ExpressionError(f"this expression has more than {MAX_OPERATORS:,} operators", code="limit")
    return value


def checked_value(text: str) -> Value:
    """A user's expression, checked, that is to be written to a log."""
    value = to_bytes(text).replace(b"\n", b" ").strip()
    if not is_valid(value):
        raise ExpressionError(f"this is no ClassAd expression: {printable(text[:1000]) or '(nothing)'}")
    if is_too_deep(value):
        raise ExpressionError("this expression is nested more deeply than HTCondor 25 can read", code="limit")
    if is_too_long_a_chain(value):
        raise ExpressionError(f"a chain of more than {MAX_OPERATORS:,} operators can crash a schedd", code="limit")
    return Value(value)


@lru_cache(maxsize=4096)
def references(value: Value) -> frozenset[Name] | None:
    """The lower-case names that a value may read, or None where only evaluating it can tell."""
    if is_literal(value):
        return frozenset()
    found = _REFERENCE.findall(value)
    if any(quoted for _, _, quoted in found) or _UNPREDICTABLE.search(re.sub(STRING, b"", value)):
        return None
    return frozenset(name.decode().lower() for name, call, _ in found if name and not call) - _NOT_ATTRIBUTES


def clauses(expression: Value) -> tuple[Value, ...]:
    """Parts that are all true exactly when the whole is: what ``&&`` joins at the top, where that is plain to see."""
    if re.search(rb"\\|/[/*]", expression):  # escapes and comments
        return (expression,)
    depth, cuts = 0, [-2]
    for found in _JOINTS.finditer(expression):
        mark = found[0]
        depth += (mark in (b"(", b"[", b"{")) - (mark in (b")", b"]", b"}"))
        if not depth and mark in (b"||", b"?"):
            return (expression,)
        if not depth and mark == b"&&":
            cuts.append(found.start())
    return tuple(Value(expression[start + 2 : end].strip()) for start, end in pairwise([*cuts, len(expression)]))


def classad(attributes: Iterable[tuple[Name, Value]]) -> Any:
    from jobqueue.classad.library import classad2

    pairs = ((name, b"error" if is_too_large(value) else value) for name, value in attributes)
    body = ";".join(f"{_quoted(to_bytes(name), _NAME_QUOTE)}={_in_new_syntax(value)}" for name, value in pairs)
    return classad2.ClassAd(f"[{body}]")


def tree(value: Value) -> Any:
    from jobqueue.classad.library import classad2

    return classad2.ExprTree(_in_new_syntax(value))


def unparsed(parsed: Any) -> Value:
    """A ``classad2`` expression as a schedd would write it."""
    from jobqueue.classad.library import classad2

    return Value(from_classad2(classad2.ClassAd({"x": parsed}).printOld().removeprefix("x = ").removesuffix("\n")))


def from_classad2(text: str) -> bytes:
    return to_bytes(text if text.isascii() else text.translate(_FROM_PRIVATE))


def _for_classad2(data: bytes) -> str:
    return data.decode() if data.isascii() else to_text(data).translate(_TO_PRIVATE)


def _quoted(content: bytes, mark: bytes) -> str:
    return _for_classad2(mark + content.replace(b"\\", b"\\\\").replace(mark, b"\\" + mark) + mark)


@lru_cache(maxsize=4096)
def _in_new_syntax(value: bytes) -> str | None:
    """Returns None for what only the new syntax allows, such as octal numbers and strings side by side."""
    parts: list[str] = []
    end, after_quote = 0, False
    for token in _TOKEN.finditer(value):
        between, end = value[end : token.start()], token.end()
        after_quote = after_quote and not between.strip()
        parts.append(_for_classad2(between))
        if token.lastgroup in ("string", "name") and not after_quote:
            mark = token[0][:1]
            parts.append(_quoted(token[0][1:-1].replace(b"\\" + mark, mark), mark))
            after_quote = True
        elif token.lastgroup == "comment":
            parts.append(" ")
        elif token.lastgroup is None or (token.lastgroup == "padded" and _is_negative(value, token.start())):
            parts.append(token[0].decode())
            after_quote = False
        else:
            return None
    return "".join(parts) + _for_classad2(value[end:])


def _is_negative(value: bytes, start: int) -> bool:
    return _ENDS_IN_SIGN.search(value[max(start - 80, 0) : start]) is not None


def _parses(text: str) -> bool:
    from jobqueue.classad.library import classad2

    try:
        classad2.ClassAd(text)
    except classad2.ClassAdException:
        return False
    return True
