"""SQLite's side of the outbox: its tables, and the triggers that fill them."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

NOW = "((julianday('now') - 2440587.5) * 86400)"

_ADD = f"""
    INSERT INTO treadle_notices (receiver, execution, kind, call, summary, due_at, seq)
    SELECT r.n, e.n, {{kind}}, {{call}}, e.summary, {NOW}, (
        SELECT max(position) & 0xFFFFFFFF FROM treadle_events
        WHERE position BETWEEN e.n << 32 AND (e.n << 32) + 0xFFFFFFFF)
    FROM treadle_receivers r CROSS JOIN treadle_executions e WHERE e.n = {{execution}}
    AND CASE WHEN json_valid(e.summary)
        THEN json_extract(e.summary, '$.rehearsal_of') END IS NULL"""
_KIND_OF_HALT = """CASE WHEN new.halt_reason IN ('completed', 'cancelled', 'invalid_state')
    THEN 'finished' ELSE 'halted' END"""
_RETRIES = """({0}.halt_reason = 'error' AND {0}.deadline IS NOT NULL
    AND instr({0}.summary, '"halt_cause":"transient"'))"""

# PostgreSQL's notices.sql has the same rules.
SCHEMA = f"""
CREATE TABLE treadle_receivers (n INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL);
CREATE TABLE treadle_notices (
    n INTEGER PRIMARY KEY AUTOINCREMENT, receiver INTEGER NOT NULL, execution INTEGER NOT NULL,
    seq INTEGER, kind TEXT NOT NULL, due_at REAL NOT NULL, claim TEXT,
    failures INTEGER NOT NULL DEFAULT 0, error TEXT, call TEXT, summary TEXT);
CREATE INDEX treadle_notices_due ON treadle_notices (receiver, due_at);
CREATE INDEX treadle_notices_of ON treadle_notices (execution);
CREATE INDEX treadle_notices_failing ON treadle_notices (receiver) WHERE failures >= 3;

CREATE TRIGGER treadle_notice_call AFTER INSERT ON treadle_calls WHEN new.kind <> 'wait'
BEGIN {_ADD.format(kind="new.kind", call="new.call", execution="new.execution")}; END;

CREATE TRIGGER treadle_notice_halt AFTER UPDATE OF halt_reason ON treadle_executions
WHEN new.halt_reason NOT IN ('approval_required', 'input_required', 'outcome_unknown', 'waiting')
    AND NOT {_RETRIES.format("new")}
    AND (old.halt_reason IS NOT new.halt_reason OR {_RETRIES.format("old")}
        OR new.halt_reason = 'completed' AND old.summary <> new.summary)
BEGIN {_ADD.format(kind=_KIND_OF_HALT, call="NULL", execution="new.n")}; END;
"""


@contextmanager
def withheld(db: sqlite3.Connection) -> Iterator[None]:
    """For rows that are written anew and tell of nothing new. It is inside their transaction."""
    ((last,),) = db.execute("SELECT coalesce(max(n), 0) FROM treadle_notices")
    yield
    db.execute("DELETE FROM treadle_notices WHERE n > ?", (last,))
