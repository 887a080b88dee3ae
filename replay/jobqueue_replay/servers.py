"""Telling a PostgreSQL URL from a path, and keeping its password out of sight."""

import re

_URL = re.compile(r"postgres(?:ql)?:/", re.IGNORECASE)  # a Path has made one slash of the two
_PASSWORD = re.compile(r"(postgres(?:ql)?:/+[^:/\s]*):\S*(?=@)|(?<=[?&])((?:ssl)?password=)[^&\s]*", re.IGNORECASE)


def is_server(where: object) -> bool:
    return _URL.match(str(where)) is not None


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(lambda found: found[1] or f"{found[2]}...", text)
