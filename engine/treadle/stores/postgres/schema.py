"""Finds a store's schema in PostgreSQL, and takes its tables to today's version."""

from __future__ import annotations

import logging
from importlib.resources import files
from typing import Any, TypeAlias

import psycopg

from treadle.errors import StoreError
from treadle.stores.migrations import Step, missing, recording, still_in_use, version_after
from treadle.stores.postgres.values import pack_logs

Connection: TypeAlias = psycopg.Connection[Any]


def _sql(*names: str) -> str:
    return "".join((files(__package__) / name).read_text("utf-8") for name in names)


def _store_values_once(connection: Connection) -> None:
    connection.execute(_sql("values.sql"))
    pack_logs(connection)


STEPS: dict[int, Step[Connection]] = {
    1: Step(_sql("schema.sql", "queue.sql")),
    2: Step(_sql("waking.sql")),
    3: Step(_store_values_once, breaking=True),
    4: Step(_sql("updates.sql")),
    5: Step(_sql("followers.sql")),
    6: Step(_sql("tenants.sql")),
    7: Step(_sql("erasing.sql")),
    8: Step(_sql("notices.sql", "turns.sql")),
    9: Step(_sql("search.sql"), breaking=True),
}

# Procrastinate numbers its functions, and its tables have no version of their own. These are the
# ones that our SQL and its worker call. When the pin in pyproject.toml moves past a release with
# migrations, a step here applies them.
QUEUE_FUNCTIONS = (
    "procrastinate_defer_jobs_v1",
    "procrastinate_fetch_job_v2",
    "procrastinate_prune_stalled_workers_v1",
    "procrastinate_register_worker_v1",
    "procrastinate_retry_job_v2",
    "procrastinate_unregister_worker_v1",
)

SHUT_OUT = "TR001"  # the SQLSTATE of a write by too old a Treadle
_SETUP_LOCK = 0x54524C44
_FENCE = f"""
    CREATE OR REPLACE FUNCTION treadle_fence() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF coalesce(nullif(current_setting('treadle.version', true), ''), '1')::integer
            < TG_ARGV[0]::integer
        THEN
            RAISE 'a later Treadle has upgraded it' USING ERRCODE = '{SHUT_OUT}';
        END IF;
        RETURN NULL;
    END $$;
    DROP TRIGGER IF EXISTS treadle_fence ON treadle_events;
    CREATE TRIGGER treadle_fence BEFORE INSERT OR DELETE ON treadle_events
    FOR EACH STATEMENT EXECUTE FUNCTION treadle_fence({{version}})"""
_IS_AT_WORK = """
    SELECT EXISTS (SELECT FROM treadle_live_owners WHERE worker IS NOT NULL
    OR token IN (SELECT owner FROM treadle_executions WHERE owner IS NOT NULL))"""
_SCHEMA_OF = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass(%s)"
# to_regclass would answer from a cache, which lacks what was made while we waited for the lock.
_HAS_TABLE = "SELECT true FROM pg_class WHERE relnamespace = %s::regnamespace AND relname = %s"

log = logging.getLogger("treadle.store")


def as_this_version() -> str:
    """The FROM clause of a write, which gets it past the fence. It lasts for the transaction."""
    return f"FROM set_config('treadle.version', '{max(STEPS)}', true)"


def set_up(connection: Connection, location: str) -> None:
    """Make the store's tables, or take the steps that they lack."""
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise StoreError(
            f"The database {location} is in {encoding}, which cannot hold every text. "
            "Create one with ENCODING 'UTF8'."
        )
    schema = _own_schema(connection, location)
    if not _missing_steps(connection, schema, location):
        _check_queue(connection, location)
        return
    # The lock and the settings end with the transaction, because a pooler's session outlives us.
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = '30s'")  # if we freeze
        connection.execute(f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})")
        _migrate(connection, schema, location)


def _value(connection: Connection, sql: str, *values: object) -> Any:
    row = connection.execute(sql, values or None).fetchone()
    return row[0] if row else None


def _own_schema(connection: Connection, location: str) -> str:
    """The first in `search_path`, quoted. Later ones may hold another app's tables."""
    path, source, first, is_first_named = connection.execute(
        """SELECT setting, source, quote_ident(current_schema()), setting ~ '^"?\\$user'
        OR setting <> '' AND (parse_ident(setting, false))[1] = current_schema()
        FROM pg_settings WHERE name = 'search_path'"""
    ).fetchall()[0]
    if not (first and is_first_named):
        raise StoreError(
            f"Cannot open the store {location}: the first schema in its search_path ({path}) does "
            "not exist, or this user may not use it. Create the schema, or name another."
        )
    found = _value(connection, _SCHEMA_OF, "treadle_version")
    if found in (None, first):
        return str(first)
    # With PostgreSQL's default, nobody asked for the user's schema, which may be newer than the
    # store. Making tables there would hide every execution.
    chosen = found if source == "default" else first
    log.warning(
        "The store %s uses schema %s. Its search_path starts with %s, and %s has Treadle's tables. "
        "To choose otherwise, add ?options=-csearch_path%%3DSCHEMA to the URL.",
        *(location, chosen, first, found),
    )
    return str(chosen)


def _missing_steps(
    connection: Connection, schema: str, location: str
) -> dict[int, Step[Connection]]:
    def highest(column: str, table: str) -> int:
        if not _value(connection, _HAS_TABLE, schema, table):
            return 0
        return int(_value(connection, f"SELECT max({column}) FROM {schema}.{table}"))

    last = highest("number", "treadle_steps")  # first, lest an upgrade between the two be missed
    version = highest("version", "treadle_version")
    return missing(STEPS, version, last or min(version, 1), location)


def _migrate(connection: Connection, schema: str, location: str) -> None:
    """Take the missing steps, inside the caller's transaction and under its lock."""
    steps = _missing_steps(connection, schema, location)
    if not steps:
        return  # another process was quicker
    connection.execute(f"SELECT {as_this_version()}")
    connection.execute(
        "SELECT set_config('search_path', %s || ',' || current_setting('search_path'), true)",
        (schema,),
    )
    if 1 in steps:
        _install_queue(connection)
        _check_queue(connection, location)
    else:
        # Writers queue up behind a lock that is waited for, so the wait is bounded.
        connection.execute("SET LOCAL lock_timeout = '10s'")
        connection.execute("LOCK treadle_executions IN ACCESS EXCLUSIVE MODE")
        if version_after(steps) > 1 and _value(connection, _IS_AT_WORK):
            raise still_in_use(location, version_after(steps))
    for number, step in steps.items():
        if isinstance(step.change, str):
            connection.execute(step.change)
        else:
            step.change(connection)
        if number > 1:
            connection.execute(recording(number))
    if (version := version_after(STEPS)) > 1:
        connection.execute("UPDATE treadle_version SET version = %s", (version,))
        connection.execute(_FENCE.format(version=version))


def _install_queue(connection: Connection) -> None:
    """An app's own Procrastinate is shared, but not one that serves another store."""
    found = _value(connection, _SCHEMA_OF, "procrastinate_jobs")
    if not found or _value(connection, "SELECT to_regclass(%s)", f"{found}.treadle_jobs_of"):
        from procrastinate.schema import SchemaManager

        connection.execute(SchemaManager.get_schema())


def _check_queue(connection: Connection, location: str) -> None:
    absent = _value(
        connection,
        "SELECT string_agg(name, ', ') FROM unnest(%s::text[]) name WHERE NOT EXISTS"
        " (SELECT FROM pg_proc WHERE proname = name::name AND pg_function_is_visible(oid))",
        list(QUEUE_FUNCTIONS),
    )
    if absent:
        raise StoreError(
            f"Cannot open the store {location}: Procrastinate's tables there are not those of its "
            f"releases 3.4 to 3.10, for they lack {absent}. Apply its migrations, or give Treadle "
            "a schema of its own, with ?options=-csearch_path%3DSCHEMA in the URL."
        )
