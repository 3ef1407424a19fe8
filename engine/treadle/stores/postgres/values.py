"""Hands large values to the functions of values.sql."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from treadle.stores.large.packing import LARGE_FILE, Packed, pack_stored
from treadle.stores.large.writing import Write, write_of

if TYPE_CHECKING:
    import psycopg

AMONG = "= ANY (ARRAY(SELECT jsonb_array_elements_text(%s::jsonb)))"

_TO_PACK = f"""
    SELECT execution, seq FROM treadle_events WHERE octet_length(line) >= {LARGE_FILE}
    OR line LIKE '[%' OR line LIKE '%"type":"HistoryAdded"%' ORDER BY execution, seq"""
_OF_EVENT = "WHERE execution = %s AND seq = %s"


def arguments(writes: Sequence[tuple[dict[str, object], Write]]) -> tuple[str, list[bytes]]:
    """`writes` and `contents` for `treadle_keep`. Each write comes with what says whose it is."""
    contents = {value.hash: value.data for _, write in writes for value in write.new}
    positions = {hash: n for n, hash in enumerate(contents, 1)}
    described = [
        {
            **whose,
            "uses": write.uses,
            "new": [
                {"hash": hash, "previous": previous, "parts": parts, "position": positions[hash]}
                for hash, previous, parts, _ in write.new
            ],
        }
        for whose, write in writes
    ]
    return json.dumps(described), list(contents.values())


def pack_logs(connection: psycopg.Connection[Any]) -> None:
    """Move the large values of every log into their tables, a line at a time."""
    keys = connection.execute(_TO_PACK).fetchall()
    connection.execute("SET LOCAL enable_seqscan = off")  # the tables grow under the plans
    connection.execute("SET LOCAL jit = off")  # a forbidden scan costs enough to set it off
    for key in keys:
        ((line,),) = connection.execute(f"SELECT line FROM treadle_events {_OF_EVENT}", key)
        if (packed := pack_stored(line)).values:
            keep(connection, key[0], [packed])
            update = f"UPDATE treadle_events SET line = %s {_OF_EVENT}"
            connection.execute(update, (packed.line, *key))


def keep(connection: psycopg.Connection[Any], execution: int, packed: Sequence[Packed]) -> None:
    """Store the values of these lines, as used by that execution."""
    write = write_of(packed, connection.execute, AMONG)
    statement = "SELECT treadle_keep(%s::jsonb, %b::bytea[])"
    connection.execute(statement, arguments([({"execution": execution}, write)]))
