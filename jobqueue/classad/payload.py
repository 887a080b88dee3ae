"""Any JSON value, or bytes, as the string of an attribute. docs/formats.md describes the form."""

import base64
import json
import re
from typing import Any

from jobqueue.errors import InvalidValueError

PAYLOAD, RESULT = "JobQueuePayload", "JobQueueResult"
_JSON, _BYTES = "json:", "base64:"
_AMBIGUOUS = re.compile(r'\\[\\"]|\$')


def packed(value: object) -> str:
    if isinstance(value, bytes):
        return _BYTES + base64.b64encode(value).decode()
    try:
        text = json.dumps(value, allow_nan=False, separators=(",", ":"))
        if json.loads(text) != value:
            raise ValueError("JSON has no tuples, and only strings as keys")
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValueError(f"a payload or result is bytes or a JSON value: {error}") from None
    # A schedd would expand $$(...), and it cannot tell a backslash before a quote from an escape.
    return _JSON + _AMBIGUOUS.sub(lambda found: f"\\u{ord(found[0][-1]):04x}", text)


def unpacked(text: str | None) -> Any:
    """Returns None for a job without a payload."""
    try:
        if text is None:
            return None
        return (
            base64.b64decode(text[len(_BYTES) :], validate=True)
            if text.startswith(_BYTES)
            else json.loads(text.removeprefix(_JSON))
        )
    except (ValueError, RecursionError) as error:
        raise InvalidValueError(f"this job's payload or result has been altered: {error}") from None
