-- Step 6: tenants, and the approvers of a call that needs several.
--
-- A tenant's id and session are stored with the tenant after them, behind the character 31. A store
-- with no tenants has nothing in these indexes.

CREATE FUNCTION treadle_tenant(id text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif(split_part(id, chr(31), 2), '')
$$;

CREATE INDEX treadle_by_tenant ON treadle_executions (treadle_tenant(id), n)
WHERE treadle_tenant(id) IS NOT NULL;
CREATE INDEX treadle_by_tenant_status ON treadle_executions (treadle_tenant(id), status, n)
WHERE treadle_tenant(id) IS NOT NULL;
CREATE INDEX treadle_by_tenant_halt_reason ON treadle_executions (treadle_tenant(id), halt_reason, n)
WHERE treadle_tenant(id) IS NOT NULL;
CREATE INDEX treadle_by_tenant_update
ON treadle_executions (treadle_tenant(id), treadle_updated_at(summary), n)
WHERE treadle_tenant(id) IS NOT NULL;
CREATE INDEX treadle_by_tenants_session ON treadle_executions (split_part(session_id, chr(31), 1))
WHERE treadle_tenant(session_id) IS NOT NULL;

ALTER TABLE treadle_calls ADD COLUMN tenant text;
CREATE INDEX treadle_calls_by_tenant ON treadle_calls (tenant, n) WHERE tenant IS NOT NULL;

-- As in step 3, except that the row of an open call has its tenant, and can change.
CREATE OR REPLACE FUNCTION treadle_write_status(execution_n bigint, batch jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    touched text;
    its_tenant text;
BEGIN
    UPDATE treadle_executions SET
        status = batch->>'status', halt_reason = batch->>'halt_reason',
        session_id = batch->>'session_id', deadline = (batch->>'deadline')::double precision,
        holds_session = (batch->>'holds_session')::boolean, summary = batch->>'summary'
    WHERE n = execution_n RETURNING treadle_tenant(id) INTO its_tenant;
    INSERT INTO treadle_labels
    SELECT decode(label, 'hex'), execution_n FROM jsonb_array_elements_text(batch->'labels') label;
    IF batch ? 'touched' THEN
        FOR touched IN SELECT jsonb_array_elements_text(batch->'touched') LOOP
            DELETE FROM treadle_calls WHERE execution = execution_n AND id = touched
            AND kind IS DISTINCT FROM batch->'kinds'->>touched;
        END LOOP;
    ELSE
        DELETE FROM treadle_calls WHERE execution = execution_n AND (id, kind) NOT IN (
            SELECT c->>0, c->>1 FROM jsonb_array_elements(batch->'calls') c);
    END IF;
    INSERT INTO treadle_calls (execution, id, kind, call, tenant)
    SELECT execution_n, c->>0, c->>1, c->>2, its_tenant
    FROM jsonb_array_elements(batch->'calls') WITH ORDINALITY AS t (c, position) ORDER BY position
    ON CONFLICT (execution, id, kind) DO UPDATE SET call = excluded.call
    WHERE treadle_calls.call <> excluded.call;
END $$;
