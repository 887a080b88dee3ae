"""The tables of a fleet. docs/postgresql.md describes them."""

from jobqueue.errors import RefusedError, UnreadableError
from jobqueue_replay.index.columns import FINISHED_COLUMNS, JOB_COLUMNS
from jobqueue_replay.index.postgres.server import Connection

VERSION = 1
# Advisory locks of two numbers, which are apart from the writers' locks of one.
SCHEMA_LOCK = "select pg_advisory_xact_lock(1246844977, 1)"
TABLES = ("_ads", "jobs", "clusters", "users", "job_counts", "events", "finished_jobs", "_access_points")

_TEXT = 'text collate "C"'


def _typed(kinds: dict[str, type]) -> str:
    return ", ".join(f'"{name.lower()}" {"bigint" if kind is int else _TEXT}' for name, kind in kinds.items())


_JOB = f"schedd {_TEXT} not null, id {_TEXT} not null, clusterid bigint not null, procid bigint not null, status text"
_SCHEMA = f"""
create table _jobqueue (version integer not null, keep interval);
insert into _jobqueue values ({VERSION});

create table _access_points (
    schedd {_TEXT} primary key, source text, host text,
    birth bigint, queue text, generation bigint, "offset" bigint, checksum bigint,
    saw_transaction boolean, editor_marks text[], latest float, last_order bigint not null default 0,
    in_use boolean not null default false,
    copy text, former_copies text[] not null default '{{}}', history_files jsonb not null default '{{}}',
    log_written timestamptz, heartbeat timestamptz, fresh_until timestamptz, follower integer,
    fault_verdict text, fault text, doubt text, warnings text[] not null default '{{}}'
);
create table _ads (schedd {_TEXT}, id {_TEXT}, kind text, ad bytea not null, primary key (schedd, id));

create table jobs (
    {_JOB}, {_typed(JOB_COLUMNS)}, attributes jsonb not null,
    nodes text[], stake text, back_by timestamptz, start_by timestamptz, primary key (id, schedd)
);
create index on jobs (clusterid, schedd);
create index on jobs (schedd, jobstatus);
create index on jobs (owner);
create index on jobs (lower(owner), schedd);
create index on jobs (lower("user"), schedd);
create index on jobs (schedd, stake, back_by, start_by) where stake is not null or start_by is not null;
create index on jobs using gin (nodes) where nodes is not null;
create index on jobs using gin (attributes jsonb_path_ops);

create table clusters (
    schedd {_TEXT}, clusterid bigint, owner {_TEXT}, factory boolean not null, attributes jsonb not null,
    primary key (schedd, clusterid)
);
create index on clusters (schedd) where factory;
create index on clusters using gin (attributes jsonb_path_ops);

create table users (
    schedd {_TEXT}, id bigint, "user" {_TEXT}, owner {_TEXT}, attributes jsonb not null, primary key (schedd, id)
);
create table job_counts (
    schedd {_TEXT} not null, owner {_TEXT}, status text, jobs bigint not null, _kind text not null, _hash text,
    primary key (schedd, _hash)
);
create index on job_counts (schedd) where jobs = 0;

create table events (
    schedd {_TEXT} not null, job {_TEXT}, event text not null, time timestamptz not null, estimated boolean not null,
    generation bigint not null, "offset" bigint not null, detail text not null, changes jsonb not null, id bigserial
) partition by range (time);
create index on events (job, schedd);
create index on events (time);

create table finished_jobs (
    {_JOB}, {_typed(FINISHED_COLUMNS)}, attributes jsonb not null,
    nodes text[], time timestamptz not null, _record bytea not null, _order bigint not null
) partition by range (time);
-- Numbers can be given out again, and a job that was brought back leaves twice.
create unique index on finished_jobs (
    clusterid, procid, schedd, coalesce(qdate, 0), coalesce(enteredcurrentstatus, 0), coalesce(jobstatus, 0), time
);
create index on finished_jobs (id);
create index on finished_jobs (schedd, _order);
create index on finished_jobs (time);
create index on finished_jobs (owner);
create index on finished_jobs (lower(owner));
create index on finished_jobs using gin (nodes);

create view job_attributes as
select schedd, id as job, own.key as name, own.value #>> '{{}}' as value from jobs, jsonb_each(attributes) as own
union all
select schedd, jobs.id, shared.key, shared.value #>> '{{}}'
from jobs join clusters using (schedd, clusterid), jsonb_each(clusters.attributes) as shared
where lower(shared.key) not in (select lower(own) from jsonb_object_keys(jobs.attributes) as own);

create view exposed_jobs as
select schedd, id, case when is_deferred then 'deferred' else stake end as stake,
    case when is_deferred then start_by else back_by end as back_by
from jobs, lateral (select start_by > now() and start_by <= coalesce(back_by, 'infinity') as is_deferred) as t
where (stake is not null or start_by is not null) and (stake is not null or start_by > now());

create view access_points as
select schedd, source, host, generation, "offset", log_written, heartbeat, stale,
    case
        when stale then 'unknown'
        when fault is not null then fault_verdict
        when exists (
            select from exposed_jobs as job
            where job.schedd = point.schedd and (stake <> 'elsewhere' or back_by is not null)
        ) then 'unsafe'
        when doubt is not null then 'unknown'
        else 'safe'
    end as verdict,
    fault, doubt, warnings
from _access_points as point, lateral (
    select coalesce(fresh_until < now(), true) or (
        follower is not null and follower not in (select pid from pg_locks where locktype = 'advisory' and granted)
    ) as stale
) as t
where generation is not null;

create procedure forget_access_point(name text) language sql as $$
    {" ".join(f"delete from {table} where schedd = name;" for table in TABLES)}
$$;
"""


def ensure(connection: Connection, name: str) -> None:
    """Inside a transaction. Twenty writers may find the database empty at once."""
    if not exists(connection, "_jobqueue"):
        connection.execute(SCHEMA_LOCK)
        if not exists(connection, "_jobqueue"):
            if taken := [table for table in TABLES if exists(connection, table)]:
                raise RefusedError(f"{name} has a table {taken[0]}, but is no jobqueue index", code="not-an-index")
            connection.execute(_SCHEMA)
    require_known(connection, name)


def require_index(connection: Connection, name: str) -> None:
    if not exists(connection, "_jobqueue"):
        message = f"there is no index in {name}, or this role may not see it; `jobqueue index` makes one"
        raise UnreadableError(message, code="missing-index")
    require_known(connection, name)


def require_known(connection: Connection, name: str) -> None:
    for (version,) in connection.execute("select version from _jobqueue where version > %s", [VERSION]):
        message = f"{name} has schema version {version}, and this jobqueue knows up to {VERSION}. Upgrade jobqueue"
        raise UnreadableError(message, code="newer-format")


def exists(connection: Connection, table: str) -> bool:
    """Ask the catalog itself, since a session's cache of it can be behind."""
    query = "select from pg_class where relname = %s and pg_table_is_visible(oid)"
    return bool(connection.execute(query, [table]).rowcount)
