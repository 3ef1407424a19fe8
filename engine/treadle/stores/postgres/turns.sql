-- Tenants take turns at the queue. The tasks that have no tenant count as one, named ''.

CREATE FUNCTION treadle_job_tenant(args jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT split_part(args->>'id', chr(31), 2)
$$;

CREATE INDEX treadle_jobs_by_tenant ON procrastinate_jobs (treadle_job_tenant(args), priority DESC, id)
WHERE status = 'todo' AND queue_name = 'treadle';

-- As Procrastinate's own fetch, among one tenant's jobs.
CREATE FUNCTION treadle_fetch_job_of(tenant text, worker bigint) RETURNS SETOF procrastinate_jobs
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY UPDATE procrastinate_jobs SET status = 'doing', worker_id = worker WHERE id = (
        SELECT id FROM procrastinate_jobs j
        WHERE status = 'todo' AND queue_name = 'treadle' AND treadle_job_tenant(args) = tenant
        AND (scheduled_at IS NULL OR scheduled_at <= now())
        AND (lock IS NULL OR NOT EXISTS (
            SELECT FROM procrastinate_jobs other WHERE other.lock = j.lock
            AND (other.status = 'doing' OR other.status = 'todo' AND other.id < j.id)))
        ORDER BY priority DESC, id LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING *;
END $$;

-- Tries the tenants that are not among `holders`, round the alphabet from the one after `latest`,
-- and then `welcome` in its order. It hops from tenant to tenant in the index, so no backlog is read.
-- Its plans may have been made for an empty table, so they are held to that index and its order.
CREATE FUNCTION treadle_fetch_job(worker bigint, latest text, holders text[], welcome text[])
RETURNS SETOF procrastinate_jobs LANGUAGE plpgsql
SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    tenant text := latest;
    has_wrapped boolean := false;
BEGIN
    LOOP
        SELECT treadle_job_tenant(args) INTO tenant FROM procrastinate_jobs
        WHERE status = 'todo' AND queue_name = 'treadle' AND treadle_job_tenant(args) > tenant
        ORDER BY 1 LIMIT 1;
        EXIT WHEN has_wrapped AND (tenant IS NULL OR tenant > latest);
        IF tenant IS NULL THEN
            tenant := '';
            has_wrapped := true;
        END IF;
        CONTINUE WHEN tenant = ANY (holders);
        RETURN QUERY SELECT * FROM treadle_fetch_job_of(tenant, worker);
        IF FOUND THEN
            RETURN;
        END IF;
    END LOOP;
    FOREACH tenant IN ARRAY welcome LOOP
        RETURN QUERY SELECT * FROM treadle_fetch_job_of(tenant, worker);
        EXIT WHEN FOUND;
    END LOOP;
END $$;
