"""What a long-running command logs goes to standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from jobqueue_tools.cli import output
from jobqueue_tools.follow import log


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.tell(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextmanager
def shown() -> Iterator[None]:
    log.setLevel(logging.INFO)
    log.addHandler(handler := _Handler())
    try:
        yield
    finally:
        log.removeHandler(handler)
