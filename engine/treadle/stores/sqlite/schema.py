"""The tables of a SQLite store, and the steps that lead to today's."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable

from treadle.errors import StoreError
from treadle.stores.migrations import Step, missing, recording, still_in_use, version_after
from treadle.stores.sqlite import notices
from treadle.stores.sqlite import values as large_values

APPLICATION_ID = 0x54524C44  # "TRLD"

# Of these, only treadle_events is the record. The others can be rebuilt from it.
# Its key packs the execution and the seq into a rowid, because SQLite appends to such a table
# without moving its neighbours, and keeps lines of up to 4 kB out of overflow pages.
_TABLES = f"""
CREATE TABLE treadle_executions (
    n INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, owner TEXT, epoch INTEGER,
    status TEXT, halt_reason TEXT, session_id TEXT, deadline REAL, summary TEXT);
CREATE INDEX treadle_by_status ON treadle_executions (status);
CREATE INDEX treadle_by_halt_reason ON treadle_executions (halt_reason);
CREATE INDEX treadle_by_session ON treadle_executions (session_id) WHERE session_id IS NOT NULL;
CREATE INDEX treadle_by_deadline ON treadle_executions (deadline) WHERE deadline IS NOT NULL;
CREATE TABLE treadle_events (
    position INTEGER PRIMARY KEY, line TEXT NOT NULL,
    execution INTEGER AS (position >> 32), seq INTEGER AS (position & 0xFFFFFFFF));
CREATE TABLE treadle_calls (
    n INTEGER PRIMARY KEY AUTOINCREMENT, execution INTEGER NOT NULL, id TEXT NOT NULL,
    kind TEXT NOT NULL, call TEXT NOT NULL, UNIQUE (execution, id, kind));
CREATE TABLE treadle_labels (
    label BLOB NOT NULL, execution INTEGER NOT NULL, PRIMARY KEY (label, execution)) WITHOUT ROWID;
CREATE INDEX treadle_labels_of ON treadle_labels (execution);
PRAGMA application_id = {APPLICATION_ID};
"""

# The time is read out of the summary, so the two cannot disagree, and a commit that leaves the
# status alone never touches the index. The summary is matched as text because it may be damaged,
# and a damaged one is listed last.
_BY_UPDATE = """
ALTER TABLE treadle_executions ADD COLUMN updated_at REAL AS (coalesce(
    CAST(substr(summary, nullif(instr(summary, '"updated_at":'), 0) + 13, 24) AS REAL), 0));
CREATE INDEX treadle_by_update ON treadle_executions (updated_at);
"""

# A tenant's id and session are stored with the tenant after them: see `Address`. A store with no
# tenants has nothing in these indexes.
_BY_TENANT = """
ALTER TABLE treadle_executions ADD COLUMN tenant TEXT AS (
    substr(id, nullif(instr(id, char(31)), 0) + 1));
CREATE INDEX treadle_by_tenant ON treadle_executions (tenant) WHERE tenant IS NOT NULL;
CREATE INDEX treadle_by_tenant_status ON treadle_executions (tenant, status)
    WHERE tenant IS NOT NULL;
CREATE INDEX treadle_by_tenant_halt_reason ON treadle_executions (tenant, halt_reason)
    WHERE tenant IS NOT NULL;
CREATE INDEX treadle_by_tenant_update ON treadle_executions (tenant, updated_at)
    WHERE tenant IS NOT NULL;
ALTER TABLE treadle_calls ADD COLUMN tenant TEXT;
CREATE INDEX treadle_calls_by_tenant ON treadle_calls (tenant) WHERE tenant IS NOT NULL;
"""

# An erasure must find the forks of a session, which are in no session themselves.
_IS_FORK = """instr(substr(line, 1, 48), '"type":"ExecutionForked"')"""
_BY_FORK = f"CREATE INDEX treadle_forks ON treadle_events (position) WHERE {_IS_FORK}"
FORKS = f"""SELECT e.id, line FROM treadle_events INDEXED BY treadle_forks
    CROSS JOIN treadle_executions e ON e.n = position >> 32 WHERE {_IS_FORK} ORDER BY position"""

# The entries that a search scans: see `searching`. Those of the executions that are there already
# start blank, and `searching.indexing` fills them in.
_SEARCH = """
CREATE TABLE treadle_search (
    execution INTEGER PRIMARY KEY, tenant TEXT, created_at REAL, rehearsal_of TEXT, ids TEXT,
    words TEXT);
INSERT INTO treadle_search (execution, tenant) SELECT n, tenant FROM treadle_executions;
CREATE INDEX treadle_search_blank ON treadle_search (execution) WHERE words IS NULL;
CREATE INDEX treadle_rehearsals ON treadle_search (rehearsal_of, tenant)
    WHERE rehearsal_of IS NOT NULL;
CREATE TABLE treadle_mentions (
    execution INTEGER NOT NULL, tool TEXT NOT NULL, seq INTEGER NOT NULL, ids TEXT NOT NULL,
    words TEXT NOT NULL, PRIMARY KEY (execution, tool, seq, ids)) WITHOUT ROWID;
ALTER TABLE treadle_calls ADD COLUMN since REAL;
ALTER TABLE treadle_calls ADD COLUMN facets TEXT;
ALTER TABLE treadle_calls ADD COLUMN ids TEXT;
ALTER TABLE treadle_calls ADD COLUMN words TEXT;
"""

STEPS: dict[int, Step[sqlite3.Connection]] = {
    1: Step(_TABLES),
    2: Step(large_values.migrate, breaking=True),
    3: Step(_BY_UPDATE),
    4: Step(_BY_TENANT),
    5: Step(_BY_FORK),
    6: Step(notices.SCHEMA),
    7: Step(_SEARCH, breaking=True),
}

# Older processes are shut out by triggers that name a function which only newer ones define.
# It is never called: SQLite refuses to compile the statement, and so the check costs nothing.
FENCE = "upgrade_treadle_for_store_version_"
_FENCED_WRITES = {
    "insert": "INSERT ON treadle_events",
    "delete": "DELETE ON treadle_events",
    "repair": "DELETE ON treadle_labels",
}


def declare_version(db: sqlite3.Connection) -> None:
    for number in STEPS:
        db.create_function(f"{FENCE}{number}", 0, lambda: None)


def missing_steps(db: sqlite3.Connection, location: str) -> dict[int, Step[sqlite3.Connection]]:
    """Refuses a file that is not Treadle's, or is a later Treadle's."""
    ((application, version, tables, has_steps),) = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master),"
        " EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'treadle_steps')"
        " FROM pragma_application_id, pragma_user_version"
    )
    if application != APPLICATION_ID and (application or tables):
        raise StoreError(
            f"{location} is another program's database. Give Treadle a file of its own."
        )
    if not application:
        return missing(STEPS, 0, 0, location)
    ((last,),) = db.execute("SELECT max(number) FROM treadle_steps") if has_steps else [(1,)]
    return missing(STEPS, version, last, location)


def migrate(db: sqlite3.Connection, location: str, is_alive: Callable[[str], bool]) -> None:
    """Take the missing steps, inside the caller's write transaction."""
    steps = missing_steps(db, location)  # another process may have been quicker
    if not steps:
        return
    if version_after(steps) > 1 and 1 not in steps:
        owners = db.execute("SELECT DISTINCT owner FROM treadle_executions WHERE owner NOT NULL")
        if any(is_alive(owner) for (owner,) in owners.fetchall()):
            raise still_in_use(location, version_after(steps))
    for number, step in steps.items():
        if isinstance(step.change, str):
            _run_script(db, step.change)
        else:
            step.change(db)
        if number > 1:
            _run_script(db, recording(number))
    version = version_after(STEPS)
    db.execute(f"PRAGMA user_version = {version}")
    if version > 1:  # after any step, because one that rebuilds a table drops its triggers
        for name, write in _FENCED_WRITES.items():
            db.execute(f"DROP TRIGGER IF EXISTS treadle_fence_{name}")
            db.execute(
                f"CREATE TRIGGER treadle_fence_{name} BEFORE {write}"
                f" WHEN 0 BEGIN SELECT {FENCE}{version}(); END"
            )


def _run_script(db: sqlite3.Connection, script: str) -> None:
    """`executescript` would commit first."""
    statement = ""
    for piece in script.split(";"):
        statement += f"{piece};"
        if sqlite3.complete_statement(statement):
            db.execute(statement)
            statement = ""
    db.execute(statement)
