"""The access point as a first column, in an answer from several."""

from collections.abc import Iterable, Iterator, Sequence

SCHEDD = "schedd"  # also the attribute by which each job then names its access point
_HEADING = SCHEDD.upper()


class ScheddColumn:
    def __init__(self, width: int) -> None:
        self._width, self._last_heading = max(width, len(_HEADING)), ""

    def added(self, schedd: str | None, lines: Iterator[str]) -> Iterator[str]:
        """The first line is a heading. Each queue's table is measured by itself, so one that differs comes again."""
        if schedd is None:
            yield from lines
            return
        if (heading := next(lines, "")) != self._last_heading:
            self._last_heading = heading
            yield self.row(_HEADING, heading)
        yield from (self.row(schedd, line) for line in lines)

    def row(self, schedd: str, line: str) -> str:
        return f"{schedd:{self._width}} {line}"


def in_csv(parts: Iterable[tuple[str | None, Iterator[Sequence[object]]]]) -> Iterator[Sequence[object]]:
    """Only the first part keeps its headings."""
    for number, (schedd, rows) in enumerate(parts):
        headings = next(rows)
        if not number:
            yield headings if schedd is None else [SCHEDD, *headings]
        yield from rows if schedd is None else ([schedd, *row] for row in rows)
