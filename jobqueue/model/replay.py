"""Replaying a log to a state."""

from dataclasses import dataclass, field

from jobqueue.log.file import LogFile
from jobqueue.log.position import Position
from jobqueue.log.scanner import Scanner
from jobqueue.model.state import State


@dataclass(slots=True)
class ReplayResult:
    state: State
    position: Position
    modified: float
    warnings: list[str] = field(default_factory=list)
    cut_short: bool = False


def replay(log: LogFile, stop: int | None = None) -> ReplayResult:
    state, scanner = State(), Scanner(log, stop=stop)
    for batch in scanner.batches():
        state.apply(batch)
    warnings = warnings_about(log.name, scanner.editor_marks, cut_short=scanner.cut_short)
    return ReplayResult(state, log.position(scanner.offset), log.modified, warnings, scanner.cut_short)


def warnings_about(name: str, editor_marks: set[str], *, cut_short: bool) -> list[str]:
    warnings = []
    if editor_marks:
        warnings.append(
            f"{name} has {' and '.join(sorted(editor_marks))}, as an editor leaves. A Linux schedd would not read it "
            "as it is read here: it may refuse it or drop jobs. `jobqueue repair` mends that"
        )
    if cut_short:
        warnings.append(
            f"{name} ends in mid-line before its first transaction. It is probably a copy cut short, "
            "and jobs may be missing"
        )
    return warnings
