"""Telling a PostgreSQL URL from a path, and keeping its password out of sight."""

import re

# Also what is only meant for one, so that it never becomes a file's name. A Path has made one slash of the two.
_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?:/|jdbc:|(?:\w+=\S* +)*(?:host|dbname|password)=", re.IGNORECASE)
_PASSWORD = re.compile(r"(postgres[\w+]*:/+[^:/\s]*):\S*(?=@)|\b((?:ssl)?password=)(?:'[^']*'|[^&\s]*)", re.IGNORECASE)


def is_server(where: object) -> bool:
    return _URL.match(str(where)) is not None


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(lambda found: found[1] or f"{found[2]}...", text)
