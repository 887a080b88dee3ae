"""``check`` without a source: every schedd of this host."""

from jobqueue.errors import JobQueueError
from jobqueue.log.file import cannot_read
from jobqueue.spool import host
from jobqueue.spool.configuration import Described
from jobqueue_tools.checking.check import check
from jobqueue_tools.checking.findings import CheckReport, Forecast, Problem


class ScheddCheck(CheckReport):
    name: str
    error: Problem | None = None  # if it could not be checked


class HostCheck(CheckReport):
    schedds: list[ScheddCheck]
    error: Problem | None = None


def check_host() -> CheckReport:
    """With several schedds it is a ``HostCheck``, whose own fields are those of all of them together."""
    schedds = host.survey().require_whole()
    if len(schedds) == 1:
        return check(host.as_source(schedds[0]))
    reports = list(map(_checked, schedds))
    return HostCheck(
        findings=[
            finding.model_copy(update={"message": f"{report.name}: {finding.message}"})
            for report in reports
            for finding in report.findings
        ],
        schedd=Forecast(
            starts=all(report.schedd.starts for report in reports),
            jobs=sum(report.schedd.jobs for report in reports),
            loses=[job for report in reports for job in report.schedd.loses],
        ),
        schedds=reports,
        error=next((report.error for report in reports if report.error), None),
    )


def _checked(schedd: Described) -> ScheddCheck:
    name, log = schedd.spool.name, str(schedd.spool.log)
    try:
        return ScheddCheck(name=name, **dict(check(host.as_source(schedd))))
    except (JobQueueError, OSError) as error:
        problem = Problem.of(error if isinstance(error, JobQueueError) else cannot_read(error.filename or log, error))
        return ScheddCheck(
            name=name, findings=[], schedd=Forecast(starts=False, jobs=0, loses=[]), log=log, error=problem
        )
