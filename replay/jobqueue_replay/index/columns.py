"""The attributes that have columns of their own, in either engine."""

# Evaluated, and so typed. Every attribute as written is in `attributes`.
JOB_COLUMNS: dict[str, type] = {
    "Owner": str,
    "JobStatus": int,
    "JobUniverse": int,
    "CurrentHosts": int,
    "MaxHosts": int,
    "RemotePool": str,
    "User": str,
    "Cmd": str,
    "JobBatchName": str,
    "QDate": int,
    "EnteredCurrentStatus": int,
    "JobPrio": int,
    "RequestCpus": int,
    "RequestMemory": int,
    "RemoteHost": str,
    "NumJobStarts": int,
    "HoldReason": str,
    "HoldReasonCode": int,
    "DAGManJobId": int,
}
COUNT_KEY_COLUMNS = list(JOB_COLUMNS)[:6]

FINISHED_COLUMNS: dict[str, type] = {
    "JobStatus": int,
    "QDate": int,
    "EnteredCurrentStatus": int,
    **dict.fromkeys(("Owner", "User", "Cmd", "JobBatchName", "GlobalJobId", "LastRemoteHost", "RemoveReason"), str),
    **dict.fromkeys(("JobUniverse", "DAGManJobId", "RequestCpus", "RequestMemory", "MemoryUsage", "NumJobStarts"), int),
    **dict.fromkeys(("JobCurrentStartDate", "CompletionDate", "RemoteWallClockTime", "ExitCode", "ExitSignal"), int),
}
