"""Commits an erasure in PostgreSQL, inside the caller's transaction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from treadle.execution.data.addresses import Address
from treadle.stores.erasing.changes import Change
from treadle.stores.large.packing import Packed
from treadle.stores.postgres import values

if TYPE_CHECKING:
    import psycopg

FORKS = """SELECT (SELECT id FROM treadle_executions WHERE n = execution), line FROM treadle_events
    WHERE strpos(left(line, 48), '"type":"ExecutionForked"') > 0 ORDER BY execution, seq"""
_LOCK_ROWS = "SELECT FROM treadle_executions WHERE id = ANY (%s) ORDER BY n FOR UPDATE"
_REFUSALS = """SELECT given.id, treadle_refusal(
        (SELECT e FROM treadle_executions e WHERE e.id = given.id), given.head, 0, true)
    FROM unnest(%s::text[], %s::bigint[]) given (id, head)"""
_NEWEST = "SELECT id FROM treadle_executions WHERE session_id = %s ORDER BY n DESC LIMIT 1"
_REMOVE = "SELECT treadle_remove_sharing(id, NULL) FROM unnest(%s::text[]) id"
_EMPTY_LOG = """
    WITH e AS (UPDATE treadle_executions SET head = %s WHERE id = %s RETURNING n, head, id),
    log AS (DELETE FROM treadle_events WHERE execution = (SELECT n FROM e)),
    dropped AS (DELETE FROM treadle_uses WHERE holder = (SELECT n::text FROM e) RETURNING hash)
    SELECT n, ARRAY(SELECT hash FROM dropped), pg_notify('treadle', head || ' ' || id) FROM e"""
_INSERT_LOG = """INSERT INTO treadle_events
    SELECT %s, seq, line FROM unnest(%b::text[]) WITH ORDINALITY AS t (line, seq)"""


def lock(connection: psycopg.Connection[Any], change: Change) -> list[tuple[str, str | None]]:
    """Take the locks in the order in which an append does. Gives each id with any refusal."""
    connection.execute("SET LOCAL enable_seqscan = off")  # the statistics may be of empty tables
    connection.execute("SET LOCAL jit = off")  # a forbidden scan costs enough to set it off
    if change.newest:
        session = change.newest.session
        name = session.id if isinstance(session, Address) else session
        connection.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", (name,))
        change.require_newest(connection.execute(_NEWEST, (session,)).fetchone())
    connection.execute("SELECT pg_advisory_xact_lock('treadle_values'::regclass::oid::integer, 0)")
    ids = list(map(str, change.heads))
    connection.execute(_LOCK_ROWS, (ids,))
    rows = connection.execute(_REFUSALS, (ids, list(change.heads.values())))
    return [(Address.stored(id), word) for id, word in rows]


def erase(connection: psycopg.Connection[Any], change: Change) -> None:
    loose = [
        hash for id in change.rewritten for hash in _rewrite(connection, id, change.packed(id))
    ]
    connection.execute(_REMOVE, (list(map(str, change.removed)),))
    connection.execute("SELECT treadle_free(ARRAY[hash]) FROM unnest(%s::text[]) hash", (loose,))


def _rewrite(connection: psycopg.Connection[Any], id: str, packed: Sequence[Packed]) -> list[str]:
    """Gives the hashes of the values that the old log used."""
    ((n, loose, _),) = connection.execute(_EMPTY_LOG, (len(packed), id))
    connection.execute(_INSERT_LOG, (n, [each.line for each in packed]))
    values.keep(connection, n, packed)
    return list(loose)
