"""HTCondor's numbers for job statuses and universes."""

from enum import IntEnum


class Status(IntEnum):
    """The values of JobStatus."""

    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6
    SUSPENDED = 7
    FAILED = 8
    BLOCKED = 9
    PREPARING = 10


IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
STATUSES = range(1, 11)
WITH_PROCESS = (RUNNING, TRANSFERRING, SUSPENDED)
FINISHED = (REMOVED, COMPLETED)
STATUS_NAMES: dict[int | None, str] = {status.value: status.name.lower().replace("_", " ") for status in Status}

VANILLA, SCHEDULER, MPI, GRID, JAVA, PARALLEL, LOCAL, VM = 5, 7, 8, 9, 10, 11, 12, 13
UNIVERSES = range(1, 14)
UNIVERSE_NAMES: dict[int | None, str] = {
    VANILLA: "vanilla",
    SCHEDULER: "scheduler",
    GRID: "grid",
    JAVA: "java",
    PARALLEL: "parallel",
    LOCAL: "local",
    VM: "vm",
}

HOLD_BY_USER, HOLD_BY_POLICY, HOLD_AT_SUBMIT, HOLD_SPOOLING = 1, 3, 15, 16
# By HoldReasonCode, as NumHoldsByReason spells them.
_HOLD_NAMES = """Unspecified UserRequest GlobusGramError JobPolicy CorruptedCredential JobPolicyUndefined
FailedToCreateProcess UnableToOpenOutput UnableToOpenInput UnableToOpenOutputStream
UnableToOpenInputStream InvalidTransferAck TransferOutputError TransferInputError IwdError
SubmittedOnHold SpoolingInput JobShadowMismatch InvalidTransferGoAhead HookPrepareJobFailure
MissedDeferredExecutionTime StartdHeldJob UnableToInitUserLog FailedToAccessUserAccount
NoCompatibleShadow InvalidCronSettings SystemPolicy SystemPolicyUndefined GlexecChownSandboxToUser
PrivsepChownSandboxToUser GlexecChownSandboxToCondor PrivsepChownSandboxToCondor
MaxTransferInputSizeExceeded MaxTransferOutputSizeExceeded JobOutOfResources InvalidDockerImage
FailedToCheckpoint EC2UserError EC2InternalError EC2AdminError EC2ConnectionProblem EC2ServerError
EC2InstancePotentiallyLostError PreScriptFailed PostScriptFailed SingularityTestFailed
JobDurationExceeded JobExecuteExceeded HookShadowPrepareJobFailure CannotSwitchPrimaryGroup""".split()
FACTORY_PAUSED, FACTORY_REMOVED = 1, 3


def status_name(status: int | None) -> str:
    return STATUS_NAMES.get(status, "of unknown status")


def hold_name(code: int) -> str:
    return _HOLD_NAMES[code if 0 <= code < len(_HOLD_NAMES) else 0]
