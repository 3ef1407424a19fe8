-- Step 2: waking executions when their time comes.
--
-- One that sleeps has no job, only its deadline. Workers queue it once that has passed.
--
-- These functions run all day and keep their plans, which may have been made for empty tables. So
-- they are held to the indexes.

-- The rule is that of ExecutionSummary.wake_at. What this queues goes before the backlog.
CREATE FUNCTION treadle_wake_due() RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    due text[];
BEGIN
    IF NOT pg_try_advisory_xact_lock('treadle_executions'::regclass::oid::bigint) THEN
        RETURN;
    END IF;
    SELECT array_agg(id ORDER BY deadline) INTO due FROM treadle_executions
    WHERE deadline <= extract(epoch FROM statement_timestamp())::double precision
    AND owner IS NULL AND halt_reason NOT IN ('paused', 'auth_required', 'check_failed')
    AND (halt_reason <> 'error' OR summary LIKE '%"halt_cause":"transient"%');
    IF due IS NOT NULL THEN
        PERFORM treadle_wake(id, 1) FROM unnest(due) id WHERE id NOT IN (
            SELECT args->>'id' FROM procrastinate_jobs
            WHERE queue_name = 'treadle' AND args->>'id' = ANY (due) AND status IN ('todo', 'doing'));
    END IF;
END $$;

-- Gives the number of jobs taken from dead workers. What it queues goes before the backlog.
-- It reads no execution that has finished or sleeps.
CREATE OR REPLACE FUNCTION treadle_sweep(sweeper text) RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    taken integer;
    orphans text[];
BEGIN
    IF NOT pg_try_advisory_xact_lock('treadle_owners'::regclass::oid::bigint) THEN
        RETURN 0;
    END IF;
    -- However late this statement comes, its sender lives.
    UPDATE treadle_owners SET renewed_at = clock_timestamp() WHERE token = sweeper;

    -- After a second death the jobs share a lock and run in turn, so a third tells the culprit.
    PERFORM procrastinate_retry_job_v2(
        id, NULL, 1, NULL, CASE WHEN attempts > 0 THEN 'treadle.suspects' END)
    FROM (
        SELECT id, attempts FROM procrastinate_jobs j
        WHERE queue_name = 'treadle' AND status = 'doing'
        AND NOT EXISTS (SELECT FROM treadle_live_owners WHERE worker = j.worker_id)
        FOR UPDATE SKIP LOCKED) stalled;
    GET DIAGNOSTICS taken = ROW_COUNT;

    WITH freed AS (
        UPDATE treadle_executions SET owner = NULL, epoch = NULL WHERE n = ANY (ARRAY(
            SELECT n FROM treadle_executions e WHERE owner IS NOT NULL
            AND NOT EXISTS (SELECT FROM treadle_live_owners WHERE token = e.owner)
            FOR UPDATE SKIP LOCKED))
        RETURNING id)
    SELECT array_agg(id) INTO orphans FROM freed;

    -- No joins: after a burst, a plan made for empty tables would compare every pair of rows.
    PERFORM treadle_wake(id, 1) FROM (
        SELECT unnest(orphans) AS id
        UNION
        SELECT id FROM treadle_executions e
        WHERE status IN ('pending', 'running') AND owner IS NULL AND (
            status = 'running' OR session_id IS NULL OR n = (
                SELECT n FROM treadle_executions WHERE holds_session AND session_id = e.session_id
                ORDER BY n LIMIT 1))
        EXCEPT
        SELECT args->>'id' FROM procrastinate_jobs
        WHERE queue_name = 'treadle' AND status IN ('todo', 'doing')
    ) without_a_job;

    PERFORM treadle_wake_due();
    DELETE FROM treadle_owners WHERE renewed_at + lease < now() - interval '1 day';
    RETURN taken;
END $$;
