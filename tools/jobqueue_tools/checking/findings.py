"""What ``check`` reports."""

from typing import Literal

from pydantic import BaseModel

from jobqueue.errors import JobQueueError

Severity = Literal["error", "warning", "note"]


class Finding(BaseModel):
    code: str
    severity: Severity
    line: int | None = None
    offset: int | None = None
    jobs: list[str] = []
    message: str
    fix: str | None = None


class Forecast(BaseModel):
    starts: bool
    jobs: int
    loses: list[str]


class CheckReport(BaseModel):
    findings: list[Finding]
    schedd: Forecast
    log: str | None = None  # the one that was read

    def has(self, severity: Severity) -> bool:
        return any(finding.severity == severity for finding in self.findings)


class Problem(BaseModel):
    code: str
    message: str

    @classmethod
    def of(cls, error: JobQueueError) -> "Problem":
        return cls(code=error.code, message=str(error))
