"""What differs at a queue's new place: paths and domains."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from jobqueue.arguments import argument
from jobqueue.errors import InvalidValueError
from jobqueue_tools.option_groups import Flag, Group


def _parse_path_map(texts: list[str]) -> dict[str, str]:
    pairs = [text.partition("=/") for text in texts]
    if not all(old and equals for old, equals, _ in pairs):
        raise InvalidValueError("--map-path takes two absolute paths, as in /home=/users")
    return {old: "/" + new for old, _, new in pairs}


_MAP_PATH = Flag(
    "Change paths that start with OLD. Repeatable.", "OLD=NEW", "--map-path", _parse_path_map, repeats=True
)


@dataclass(frozen=True)
class Relocation(Group):
    old_spool: Annotated[str | None, Flag("The spool's path in the log; by default worked out.", "PATH")] = None
    new_spool: Annotated[str | None, Flag("The path that the schedd will use; by default DEST.", "PATH")] = None
    old_uid_domain: Annotated[str | None, Flag("The UID domain to change, if the log has several.", "DOMAIN")] = None
    uid_domain: Annotated[str | None, Flag("The new UID_DOMAIN.", "DOMAIN")] = None
    filesystem_domain: Annotated[str | None, Flag("The new FILESYSTEM_DOMAIN.", "DOMAIN")] = None
    map_paths: Annotated[Mapping[str, str], _MAP_PATH] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for path in filter(None, (self.old_spool, self.new_spool, *self.map_paths, *self.map_paths.values())):
            if not path.startswith("/") or not path.strip("/") or "\n" in path:
                raise InvalidValueError(f"{path!r} must be an absolute path, other than /, on one line")
        for domain in (self.old_uid_domain, self.uid_domain, self.filesystem_domain):
            if domain is not None and not re.fullmatch(r'[^\s@"\\]+', domain):
                raise InvalidValueError(f"{domain!r} is no domain")
        if self.old_uid_domain and not self.uid_domain:
            raise InvalidValueError(f"{argument('old_uid_domain')} needs {argument('uid_domain')}")
