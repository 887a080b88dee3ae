"""Arguments that several commands take, so that they are spelled and explained alike."""

import os
from datetime import tzinfo
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jobqueue.errors import InvalidValueError
from jobqueue.log import keys
from jobqueue.spool import host
from jobqueue.spool.layout import LOG_NAME, StrPath
from jobqueue_replay.servers import is_server
from jobqueue_replay.sources.opening import is_repository
from jobqueue_replay.times import ReplayTarget, parse_duration, parse_moment, parse_target, parse_zone

_SOURCE = "A spool directory, a log (plain, .gz or .zst), a snapshot or a backup repository."
# The flags that are not named after their Python arguments.
_FLAGS = {"backup": "from", "map_paths": "map-path"}
_FILE_ENDINGS = (".log", ".gz", ".zst", ".age", ".json", ".jsonl", ".xml", ".txt", ".long", ".ads")

Source = Annotated[str, Argument(metavar="SOURCE", help=_SOURCE)]
LocalSource = Annotated[
    str | None, Argument(metavar="[SOURCE]", help=f"{_SOURCE} By default, the local HTCondor's.", show_default=False)
]
LocalSourceOrDump = Annotated[
    str | None,
    Argument(
        metavar="[SOURCE]",
        help=f"{_SOURCE[:-1]}; or ads as condor_q prints them. By default, the local HTCondor's.",
        show_default=False,
    ),
]
_OR_FLEET = "or a postgresql:// index. By default, the local HTCondor's."
AnySource = Annotated[
    str | None,
    Argument(metavar="[SOURCE]", help=f"{_SOURCE[:-1]}; ads as condor_q prints them; {_OR_FLEET}", show_default=False),
]
AccessPoint = Annotated[
    str | None, Option("--name", metavar="NAME", help="Only this access point of a PostgreSQL index.")
]
Since = Annotated[str | None, Option(metavar="TIME", help="Only from this time on; or 2h for two hours ago.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Only up to this time, or so long ago.")]
Spool = Annotated[Path, Argument(metavar="SPOOL", help="A spool directory, or its log.", readable=False)]
LocalSpool = Annotated[
    Path | None,
    Argument(
        metavar="[SPOOL]",
        help="A spool directory, or its log. By default, the local HTCondor's.",
        readable=False,
        show_default=False,
    ),
]
Repo = Annotated[str, Argument(metavar="REPO", help="A directory, or a URL such as s3://bucket/ap1.")]
Log = Annotated[
    Path | None, Option("--log", metavar="FILE", help="The log, if it lives outside the spool.", readable=False)
]
At = Annotated[str | None, Option("--at", metavar="AT", help="As it was at a time, or at GENERATION:OFFSET.")]
Zone = Annotated[
    str | None, Option("--log-timezone", metavar="ZONE", help="The zone of the log's stamps; by default the local one.")
]
Index = Annotated[
    Path | None, Option("--index", metavar="DB", help="Catch this index up, and answer from it.", readable=False)
]
Salvage = Annotated[bool, Option("--salvage", help="Read a damaged log as a repair would leave it.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would be done, and change nothing.")]
AssumeStopped = Annotated[
    bool, Option("--assume-stopped", help="Go on although .schedd_address is there, if no schedd is visible.")
]
Downtime = Annotated[str | None, Option("--downtime", metavar="DURATION", help="The outage's length, such as 20m.")]
Include = Annotated[
    list[Path] | None,
    Option(
        "--include",
        metavar="PATH",
        help="Also take this file or folder, such as credentials. Repeatable.",
        readable=False,
    ),
]
Selection = Annotated[list[str] | None, Argument(metavar="[CLUSTER | JOB | OWNER]...", help="Only these.")]
Constraint = Annotated[
    str | None, Option("--constraint", "-constraint", metavar="EXPR", help="Only jobs for which this is true.")
]
Backup = Annotated[
    str | None, Option("--from", metavar="BACKUP", help="Also look in this repository, snapshot or copy of the spool.")
]


def zone(text: str | None) -> tzinfo | None:
    return None if text is None else parse_zone(text)


def duration(text: str | None) -> float | None:
    return None if text is None else parse_duration(text)


def moment(text: str | None) -> float | None:
    return parse_moment(text) if text else None


def target(text: str | None) -> ReplayTarget | None:
    return None if text is None else parse_target(text)


def pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    found = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InvalidValueError(f"{flag} takes NAME=VALUE, not {text!r}")
        found[name.strip()] = value
    return found


def at_most_one(**given: object) -> None:
    if len(named := [as_flag(name, True) for name, value in given.items() if value]) > 1:
        raise InvalidValueError(f"{' and '.join(named)} cannot go together")


def fleet_url(source: StrPath | None, name: str | None, **unfit: object) -> str | None:
    """If the source is a PostgreSQL index. ``unfit`` are the flags that one cannot answer."""
    if not is_server(source):
        if name is not None:
            raise InvalidValueError("--name picks an access point of a PostgreSQL index. On this host, --schedd does")
        return None
    for flag in (flag for flag, value in unfit.items() if value):
        raise InvalidValueError(f"{as_flag(flag, True)} needs a spool or a backup, and not an index")
    return str(source)


def as_flag(name: str, value: object) -> str:
    """How the command line spells an argument of the library's."""
    flag = _FLAGS.get(name, name.replace("_", "-"))
    if value is None or value is True:
        return f"--{flag}"
    return f"--no-{flag}" if value is False else f"--{flag} {value}"


def given_or_local(source: StrPath | None, log: Path | None) -> tuple[StrPath, Path | None]:
    if source is not None:
        return source, log
    return (host.the_only_schedd(), None) if log is None else (log, None)


def source_and_names(first: StrPath | None, names: list[str] | None) -> tuple[StrPath | None, list[str]]:
    """The source may be left out, so the first word may be a cluster, a job or an owner."""
    if not isinstance(first, str) or _is_a_source(first):
        return first, names or []
    return None, [first, *(names or ())]


def _is_a_source(word: str) -> bool:
    """A spool's own folders are numbers too. With no schedd here, a misspelt source should be called missing."""
    if "/" in word or word.startswith(LOG_NAME) or word.endswith(_FILE_ENDINGS) or os.path.isfile(word):
        return True
    if keys.is_id(word) or word.isdigit():
        return os.path.lexists(Path(word, LOG_NAME)) or is_repository(word)
    return os.path.lexists(word) or is_repository(word) or not host.survey().schedds


def source_and_file(first: StrPath | None, second: Path | None, what: str) -> tuple[StrPath | None, Path]:
    """For a command that writes a file, of the local schedd if that is all that is named."""
    if second is not None:
        return first, second
    if not isinstance(first, str) or os.path.isdir(first) or "://" in first:
        raise InvalidValueError(f"name {what}")
    return None, Path(first)
