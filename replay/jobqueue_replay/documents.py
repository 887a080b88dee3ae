"""Reading the versioned JSON documents that our own formats are described by."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from jobqueue.errors import UnreadableError

Document = TypeVar("Document", bound=BaseModel)


def parse_versioned(model: type[Document], data: bytes, name: object) -> Document:
    kind, version = (model.model_fields[field].default for field in ("format", "version"))
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or fields.get("format") != kind:
        raise UnreadableError(f"{name} is damaged, or is no {kind} file", code="bad-archive")
    if isinstance(fields.get("version"), int) and fields["version"] > version:
        raise UnreadableError(
            f"{name} has format version {fields['version']}, and this jobqueue reads up to {version}. Upgrade jobqueue",
            code="newer-format",
        )
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UnreadableError(f"{name} is damaged: {where}: {first['msg']}", code="bad-archive") from None


def serialized(document: BaseModel) -> bytes:
    # The standard encoder, because file names need not be valid Unicode.
    return json.dumps(document.model_dump(by_alias=True), separators=(",", ":")).encode() + b"\n"
