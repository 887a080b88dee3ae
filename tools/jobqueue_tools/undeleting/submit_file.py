"""A submit description that makes jobs with given attributes, and nothing of its own."""

import re
from collections.abc import Iterator

from jobqueue.classad import values
from jobqueue.classad.types import Name, Value
from jobqueue.log import keys
from jobqueue.model import codes, kinds, lifecycle, review
from jobqueue.model.ad import Ad
from jobqueue.spool import layout, provenance
from jobqueue.text import to_bytes
from jobqueue_tools.editing.submit import is_of_an_earlier_run

# The schedd sets these, or would refuse them.
_NOT_A_USERS = re.compile(
    r"(?i)Owner|User|MyType|TargetType|GlobalJobId|Condor(Version|Platform)|AuthToken\w+|x509UserProxy\w+|JobBatchId"
    r"|DAG_\w+|DAGMan_Max\w+|JobQueue(Former|Moved|Unseen)\w+|JobSubmitMethod"
)
# condor_submit adds these. An empty Arguments would hide Args.
_ADDED = (
    "Arguments",
    "Environment",
    "TransferOut",
    "TransferErr",
    "TransferIn",
    "FileSystemDomain",
    "JobLeaseDuration",
)
# $$(...) is for the schedd to expand, and condor_submit leaves it alone.
_MACRO = re.compile(rb"(?<!\$)\$(?=\w*\()")
_NO_SPELLING = re.compile(rb"\r|\\$|\$\$(?:\$|\w+\(|\([^)]*\$)")
_ON_OUR_HOLD = b"JobStatus =?= %d && HoldReasonCode =?= %d" % (codes.HELD, codes.HOLD_AT_SUBMIT)


def description_of(jobs: list[Ad]) -> bytes:
    """One cluster, on hold. What differs between its jobs comes by macros, since 23 splits items at blanks."""
    ads = [_attributes_of(job) for job in jobs]
    names = {name.lower(): name for ad in ads for name in ad} | {name.lower(): name for name in _ADDED}
    rows = [{name.lower(): value for name, value in ad.items()} for ad in ads]
    columns = {name: [row.get(lower, values.UNDEFINED) for row in rows] for lower, name in names.items()}
    varying = [name for name, column in columns.items() if len(set(column)) > 1]
    lines = [b"executable = /bin/true", b"hold = true", *layout.SANDBOX_MACROS]
    lines += [b"MY.%s = %s" % (to_bytes(name), column[0]) for name, column in columns.items() if name not in varying]
    for number, name in enumerate(varying):
        lines += [b"value%d_%d = %s" % (number, proc, value) for proc, value in enumerate(columns[name])]
        lines.append(b"MY.%s = $(value%d_$(Process))" % (to_bytes(name), number))
    return b"\n".join([*lines, b"queue %d\n" % len(jobs)])


def can_be_described(job: Ad) -> bool:
    return not any(_NO_SPELLING.search(value) for _, value in job.attributes().values())


def gained_by(stand_in: Ad, job: Ad) -> list[Name]:
    """The attributes of a user's that only the stand-in has."""
    had = {name.lower() for name in meant_for(job)} | job.attributes().keys()
    return [name for name, _ in _asked_for(stand_in) if name.lower() not in had]


def meant_for(job: Ad) -> dict[Name, Value]:
    """The attributes that the job's stand-in is to have. Some still name the old job's sandbox or cluster."""
    attributes = dict(_asked_for(job))
    if checkpoint := job.raw("CheckpointNumber"):
        attributes["CheckpointNumber"] = checkpoint
    attributes[provenance.UNDELETED_FROM] = values.encode(provenance.mark_of(job))
    attributes |= review.while_held(job, review.cause_before_removal(job) or review.Why.UNDELETED, _ON_OUR_HOLD)
    if until := lifecycle.old_process_ends(job):
        attributes[review.NOT_BEFORE] = values.encode(until)
    return attributes


def _attributes_of(job: Ad) -> dict[Name, Value]:
    sandbox = to_bytes(layout.sandbox_of(*keys.numbers(job.key)))
    attributes = {
        name: Value(_MACRO.sub(b"$(DOLLAR)", value).replace(sandbox, layout.SANDBOX_BY_MACROS))
        for name, value in meant_for(job).items()
    }
    if kinds.is_dag(job):
        attributes["OtherJobRemoveRequirements"] = Value(b'"DAGManJobId =?= $(Cluster)"')
    return attributes


def _asked_for(job: Ad) -> Iterator[tuple[Name, Value]]:
    for name, value in job.attributes().values():
        if not is_of_an_earlier_run(name) and not _NOT_A_USERS.fullmatch(name) and re.fullmatch(r"\w+", name, re.ASCII):
            yield name, value
