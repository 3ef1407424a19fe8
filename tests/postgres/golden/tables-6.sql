-- Step 6: tenants.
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
