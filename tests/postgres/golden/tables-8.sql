-- The outbox of notices, and the triggers that fill it. sqlite/notices.py has the same rules.
--
-- A store that has no receivers gets no rows here.

CREATE TABLE treadle_receivers (n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL);

CREATE TABLE treadle_notices (
    n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    receiver bigint NOT NULL,
    execution bigint NOT NULL,
    seq bigint,
    kind text NOT NULL,
    due_at double precision NOT NULL,
    claim text,
    failures integer NOT NULL DEFAULT 0,
    error text,
    call text,
    summary text
);
CREATE INDEX treadle_notices_due ON treadle_notices (receiver, due_at, n);
CREATE INDEX treadle_notices_of ON treadle_notices (execution);
CREATE INDEX treadle_notices_failing ON treadle_notices (receiver) WHERE failures >= 3;

-- A repair writes rows anew that tell of nothing new, and nobody is told of a rehearsal. The Unicode
-- escapes are spoiled first, because PostgreSQL's JSON refuses some of them.
CREATE FUNCTION treadle_add_notice(execution_n bigint, notice_kind text, call_row text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM treadle_receivers)
        AND current_setting('treadle.repairing', true) IS DISTINCT FROM 'on'
    THEN
        INSERT INTO treadle_notices (receiver, execution, seq, kind, call, summary, due_at)
        SELECT r.n, e.n, e.head, notice_kind, call_row, e.summary,
            extract(epoch FROM statement_timestamp())
        FROM treadle_receivers r, treadle_executions e WHERE e.n = execution_n
        AND CASE WHEN e.summary LIKE '%"rehearsal_of":"%'
            THEN replace(e.summary, E'\\u', E'\\/')::json->>'rehearsal_of' END IS NULL;
    END IF;
END $$;

CREATE FUNCTION treadle_notice_call() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM treadle_add_notice(NEW.execution, NEW.kind, NEW.call);
    RETURN NULL;
END $$;
CREATE TRIGGER treadle_notice_call AFTER INSERT ON treadle_calls
FOR EACH ROW WHEN (NEW.kind <> 'wait') EXECUTE FUNCTION treadle_notice_call();

CREATE FUNCTION treadle_retries(e treadle_executions) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT e.halt_reason = 'error' AND e.deadline IS NOT NULL
    AND e.summary LIKE '%"halt_cause":"transient"%'
$$;

CREATE FUNCTION treadle_notice_halt() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT treadle_retries(NEW) AND (
        OLD.halt_reason IS DISTINCT FROM NEW.halt_reason OR treadle_retries(OLD)
        OR NEW.halt_reason = 'completed' AND OLD.summary <> NEW.summary)
    THEN
        PERFORM treadle_add_notice(NEW.n, CASE
            WHEN NEW.halt_reason IN ('completed', 'cancelled', 'invalid_state') THEN 'finished'
            ELSE 'halted' END, NULL);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER treadle_notice_halt AFTER UPDATE OF halt_reason ON treadle_executions FOR EACH ROW
WHEN (NEW.halt_reason NOT IN ('approval_required', 'input_required', 'outcome_unknown', 'waiting'))
EXECUTE FUNCTION treadle_notice_halt();

CREATE FUNCTION treadle_drop_notices() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM treadle_notices WHERE execution = OLD.n;
    RETURN NULL;
END $$;
CREATE TRIGGER treadle_drop_notices AFTER DELETE ON treadle_executions
FOR EACH ROW EXECUTE FUNCTION treadle_drop_notices();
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
