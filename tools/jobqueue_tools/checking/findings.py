"""What ``check`` reports."""

from typing import Literal

from pydantic import BaseModel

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

    def has(self, severity: Severity) -> bool:
        return any(finding.severity == severity for finding in self.findings)
