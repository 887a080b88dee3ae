"""The index's tables. docs/formats.md describes them."""

import sqlite3

from jobqueue_replay.index.columns import COUNT_KEY_COLUMNS, FINISHED_COLUMNS, JOB_COLUMNS

APPLICATION_ID = 0x4A515831  # "JQX1"
VERSION = 3

_JOB_ATTRIBUTES = """
select jobs.id as job, own.key as name, own.value as value from jobs, json_each(jobs.attributes) as own
union all
select jobs.id, shared.key, shared.value
from jobs join clusters using (ClusterId), json_each(clusters.attributes) as shared
where not exists (select 1 from json_each(jobs.attributes) as own where own.key = shared.key collate nocase)
"""


def create(connection: sqlite3.Connection) -> None:
    """Inside the caller's transaction, so that the database gets its tables and its first rows together."""
    import sqlite_utils

    database = sqlite_utils.Database(connection, execute_plugins=False, recursive_triggers=False)
    database.create_table(
        "clusters", {"ClusterId": int, "Owner": str, "factory": int, "attributes": str}, pk="ClusterId"
    )
    jobs = database.create_table(
        "jobs",
        {"id": str, "ClusterId": int, "ProcId": int, "status": str, **JOB_COLUMNS, "attributes": str},
        pk="id",
        foreign_keys=[("ClusterId", "clusters", "ClusterId")],
    )
    jobs.create_index(COUNT_KEY_COLUMNS, "jobs_by_kind")
    jobs.create_index(["ClusterId"])
    database.create_table("users", {"id": int, "User": str, "Owner": str, "attributes": str}, pk="id")
    columns = {"job": str, "event": str, "time": str, "estimated": int, "generation": int, "offset": int}
    database.create_table("events", {"id": int, **columns, "detail": str, "changes": str}, pk="id").create_index(
        ["job"]
    )
    database.create_table("_ads", {"key": bytes, "ad": bytes}, pk="key")
    position = {"birth": int, "generation": int, "offset": int, "checksum": int}
    database.create_table("position", {**position, "saw_transaction": int, "editor_marks": str, "queue": str})
    _create_finished_jobs(connection)
    database.create_view("job_attributes", _JOB_ATTRIBUTES)
    database.execute(f"pragma application_id = {APPLICATION_ID}")
    database.execute(f"pragma user_version = {VERSION}")


def upgrade(connection: sqlite3.Connection) -> None:
    """Inside the caller's transaction too."""
    if (version := connection.execute("pragma user_version").fetchone()[0]) < 2:
        connection.execute("alter table position add column queue text default ''")
    if version < 3:
        _create_finished_jobs(connection)
        connection.execute(f"pragma user_version = {VERSION}")


def _create_finished_jobs(connection: sqlite3.Connection) -> None:
    import sqlite_utils

    database = sqlite_utils.Database(connection, execute_plugins=False, recursive_triggers=False)
    columns = {"id": str, "ClusterId": int, "ProcId": int, "status": str, **FINISHED_COLUMNS, "attributes": str}
    database.create_table("finished_jobs", columns)
    # Numbers can be given out again, and a job that was brought back leaves twice.
    database.execute(
        "create unique index finished_jobs_by_id on finished_jobs "
        "(id, ifnull(QDate, 0), ifnull(EnteredCurrentStatus, 0), ifnull(JobStatus, 0))"
    )
    # The CRC-32 of a file's first record, how far it has been read, and the CRC-32 of the 4 KiB before that.
    database.create_table("_history_files", {"start": int, "offset": int, "checksum": int})
