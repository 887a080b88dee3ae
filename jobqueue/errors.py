"""Every error that the project raises. Each has a stable ``code`` for scripts."""


class JobQueueError(Exception):
    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code

    def __reduce__(self) -> tuple[object, ...]:
        """Unpickling skips ``__init__``, whose arguments need not be the message."""
        return _remade, (type(self), self.args), self.__dict__


class UnreadableError(JobQueueError):
    """The input is missing, forbidden, of another kind, or past a limit."""

    code = "unreadable"


class DamagedLogError(JobQueueError):
    """The log has a line, before its tail, that is no record."""

    code = "damaged-log"

    def __init__(self, path: str, line: int, offset: int, text: str, reason: str) -> None:
        super().__init__(
            f"{path} is damaged at line {line}, offset {offset}: {reason}\n    {text}\n"
            "`jobqueue check` says what a schedd would do with it; "
            "`jobqueue q --salvage` shows what a repair would leave."
        )
        self.path, self.line, self.offset, self.text, self.reason = path, line, offset, text, reason


class ExpressionError(JobQueueError, ValueError):
    """A constraint or other expression does not parse."""

    code = "bad-expression"


class InvalidValueError(JobQueueError, ValueError):
    """An argument, name or value that cannot be used."""

    code = "invalid-value"


class NoSuchJobError(JobQueueError, LookupError):
    code = "no-such-job"


class InvalidTransitionError(JobQueueError):
    """The job's status does not allow the change."""

    code = "invalid-transition"


class LeaseLostError(InvalidTransitionError):
    """The job is no longer this claim's. Nothing was changed."""

    code = "lease-lost"


class RefusedError(JobQueueError):
    """Going on would risk jobs. Nothing was changed."""

    code = "refused"


class InUseError(RefusedError):
    """A schedd or another writer has, or may have, the spool."""

    code = "in-use"


class WriteError(JobQueueError):
    """A write failed, or the log changed under its writer."""

    code = "write-failed"


def _remade(kind: type[JobQueueError], args: tuple[object, ...]) -> JobQueueError:
    return kind.__new__(kind, *args)
