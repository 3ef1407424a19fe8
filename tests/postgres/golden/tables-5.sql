-- Which executions each process follows with deltas, and the channel on which it listens for them.
-- Its process writes a row anew every few seconds, so the table is not worth a flush or a backup.
CREATE UNLOGGED TABLE treadle_followers (
    channel text PRIMARY KEY,
    ids text[] NOT NULL,
    lapses_at timestamptz NOT NULL
);
