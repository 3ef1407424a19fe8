-- Step 7: erasing. treadle_remove deletes an execution's rows from the tables of step 1. A later
-- table gets a trigger for that, as those of notices.sql and search.sql do.

-- An erasure must find the forks of a session, which are in no session themselves.
CREATE INDEX treadle_forks ON treadle_events (execution, seq)
WHERE strpos(left(line, 48), '"type":"ExecutionForked"') > 0;

-- Deletes those of these values that nothing uses, and those that only they used. The caller holds
-- the lock on values alone: see values.sql.
CREATE FUNCTION treadle_free(loose text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    gone text[];
    earlier text[];
BEGIN
    WHILE cardinality(loose) > 0 LOOP
        WITH freed AS (
            DELETE FROM treadle_values v WHERE hash = ANY (loose)
            AND NOT EXISTS (SELECT FROM treadle_uses WHERE hash = v.hash)
            AND NOT EXISTS (SELECT FROM treadle_values WHERE previous = v.hash)
            RETURNING hash, previous
        )
        SELECT array_agg(hash), array_agg(previous) INTO gone, earlier FROM freed;
        WITH dropped AS (DELETE FROM treadle_uses WHERE holder = ANY (gone) RETURNING hash)
        SELECT earlier || array_agg(hash) INTO loose FROM dropped;
    END LOOP;
END $$;
