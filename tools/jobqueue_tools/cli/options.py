"""Arguments that several commands take, so that they are spelled and explained alike."""

import inspect
import os
import sys
from collections.abc import Callable
from datetime import tzinfo
from pathlib import Path
from typing import IO, Annotated

from typer import Argument, Option

from jobqueue.classad import syntax
from jobqueue.errors import InvalidValueError
from jobqueue.log import keys
from jobqueue.spool import host
from jobqueue.spool.layout import LOG_NAME, StrPath
from jobqueue.text import to_text
from jobqueue_replay.servers import is_server
from jobqueue_replay.sources.opening import is_repository
from jobqueue_replay.times import ReplayTarget, parse_duration, parse_moment, parse_target, parse_zone

_SOURCE = "A spool directory, a log (plain, .gz or .zst), a snapshot or a backup repository."
# The flags that are not named after their Python arguments.
_FLAGS = {"backup": "from", "map_paths": "map-path"}
_FILE_ENDINGS = (".log", ".gz", ".zst", ".age", ".json", ".jsonl", ".xml", ".txt", ".long", ".ads")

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
    str | None, Option("--name", metavar="NAME", help="Only this schedd, of this host or of a PostgreSQL index.")
]
Prometheus = Annotated[bool, Option("--prometheus", help="Print metrics, for node_exporter's textfile collector.")]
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
AssumeSourceDown = Annotated[
    bool,
    Option("--assume-source-down", help="Go on although the spool that had the queue was not seen to stop for good."),
]
IdGap = Annotated[int | None, Option(metavar="N", help="Skip this many cluster numbers; by default by the copy's age.")]
Selection = Annotated[list[str] | None, Argument(metavar="[CLUSTER | JOB | OWNER]...", help="Only these.")]
Constraints = Annotated[
    list[str] | None,
    Option("--constraint", "-constraint", metavar="EXPR", help="Only jobs for which this is true. Repeatable."),
]
Backup = Annotated[
    str | None, Option("--from", metavar="BACKUP", help="Also look in this repository, snapshot or copy of the spool.")
]


def zone(text: str | None) -> tzinfo | None:
    return None if text is None else parse_zone(text)


def duration(text: str | None) -> float | None:
    return None if text is None else parse_duration(text)


def moment(text: str | None) -> float | None:
    return None if text is None else parse_moment(text)


def target(text: str | None) -> ReplayTarget | None:
    return None if text is None else parse_target(text)


def all_of(constraints: list[str] | None) -> str | None:
    if not constraints or len(constraints) == 1:
        return constraints[0] if constraints else None
    return " && ".join(map(_in_brackets, constraints))


def _in_brackets(constraint: str) -> str:
    """Unparsing rounds reals, so it is only for one whose end, such as a comment, would swallow the bracket."""
    checked = syntax.expression(constraint)
    is_closed = syntax.is_valid(b"(%s)" % checked)
    return f"({to_text(checked if is_closed else syntax.unparsed(syntax.tree(checked)))})"


def file_or_stdin(source: str) -> str | IO[bytes]:
    if source == "-" and sys.stdin.isatty():
        raise InvalidValueError("with - the snapshot comes from standard input: redirect that")
    return sys.stdin.buffer if source == "-" else source


def added(command: Callable[..., None], wrapper: Callable[..., None], **more: object) -> Callable[..., None]:
    """Give a command's wrapper that command's parameters, and some more options by their annotations."""
    signature, kind = inspect.signature(command), inspect.Parameter.KEYWORD_ONLY
    new = (inspect.Parameter(name, kind, default=None, annotation=annotation) for name, annotation in more.items())
    wrapper.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *new])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {**command.__annotations__, **more}
    return wrapper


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
    if given := [flag for flag, value in unfit.items() if value]:
        raise InvalidValueError(f"{as_flag(given[0], True)} needs a spool or a backup, and not an index")
    return str(source)


def as_flag(name: str, value: object) -> str:
    """How the command line spells an argument of the library's."""
    if (name, value) == ("retire_source", False):
        return "--keep-source"
    flag = _FLAGS.get(name, name.replace("_", "-"))
    if value is None or value is True:
        return f"--{flag}"
    return f"--no-{flag}" if value is False else f"--{flag} {value}"


def named_schedd(source: StrPath | None, name: str | None) -> tuple[StrPath | None, str | None]:
    """Without a source, ``-name`` means one of this host's schedds, as it does for condor_q."""
    return (host.pick(name), None) if source is None and name is not None else (source, name)


def given_or_local(source: StrPath | None, log: Path | None) -> tuple[StrPath, Path | None]:
    if source is not None:
        return source, log
    return (host.default_schedd(), None) if log is None else (log, None)


def source_and_names(first: StrPath | None, names: list[str] | None) -> tuple[StrPath | None, list[str]]:
    """The source may be left out, so the first word may be a cluster, a job or an owner."""
    if not isinstance(first, str) and (paths := [name for name in names or () if "/" in name]):
        raise InvalidValueError(f"--schedd stands for the source, so {paths[0]} cannot go with it")
    if paths := [name for name in names or () if is_a_path(name)]:
        raise InvalidValueError(f"{paths[0]} is no cluster, job or owner, and this command takes one source")
    if not isinstance(first, str) or is_a_source(first):
        return first, names or []
    return None, [first, *(names or ())]


def is_a_path(word: str) -> bool:
    """Of a word that follows the source. An owner's name may well be that of some folder."""
    is_a_spool = any(os.path.lexists(Path(word, name)) for name in (LOG_NAME, "history"))
    return (
        "/" in word or word.startswith("history.") or word.endswith(_FILE_ENDINGS) or is_a_spool or is_repository(word)
    )


def is_a_source(word: str) -> bool:
    """A spool's own folders are numbers too. With no schedd here, a misspelt source should be called missing."""
    if "/" in word or word.startswith(LOG_NAME) or word.endswith(_FILE_ENDINGS) or os.path.isfile(word):
        return True
    if keys.is_id(word) or word.isdigit():
        return os.path.lexists(Path(word, LOG_NAME)) or is_repository(word)
    return os.path.lexists(word) or is_repository(word) or not host.survey().schedds


def source_and_file(first: StrPath | None, second: Path | None, what: str) -> tuple[StrPath | None, Path]:
    """A command that writes a file takes the local schedd, if the file is all that is named."""
    if second is not None:
        return first, second
    # A mistyped spool has no suffix, and must not become a new file.
    if (
        not isinstance(first, str)
        or os.path.isdir(first)
        or "://" in first
        or not (Path(first).suffix or os.path.isfile(first))
    ):
        raise InvalidValueError(f"name {what}")
    return None, Path(first)
