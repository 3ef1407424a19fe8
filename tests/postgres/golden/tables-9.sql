-- Step 9: the entries that a search scans: see treadle/stores/searching. Those of the executions
-- that are there already start blank, and indexing.py fills them in.

CREATE TABLE treadle_search (
    execution bigint PRIMARY KEY,
    tenant text,
    created_at double precision,
    rehearsal_of text,
    ids text,
    words text
);
INSERT INTO treadle_search (execution, tenant) SELECT n, treadle_tenant(id) FROM treadle_executions;
CREATE INDEX treadle_search_by_tenant ON treadle_search (tenant, execution) WHERE tenant IS NOT NULL;
CREATE INDEX treadle_search_blank ON treadle_search (execution) WHERE words IS NULL;
CREATE INDEX treadle_rehearsals ON treadle_search (rehearsal_of, tenant)
WHERE rehearsal_of IS NOT NULL;

ALTER TABLE treadle_calls ADD COLUMN since double precision, ADD COLUMN facets text,
    ADD COLUMN ids text, ADD COLUMN words text;

CREATE TABLE treadle_mentions (
    execution bigint,
    tool text,
    seq bigint,
    ids text,
    words text NOT NULL,
    PRIMARY KEY (execution, tool, seq, ids)
);

CREATE FUNCTION treadle_drop_entry() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM treadle_search WHERE execution = OLD.n;
    DELETE FROM treadle_mentions WHERE execution = OLD.n;
    RETURN NULL;
END $$;
CREATE TRIGGER treadle_drop_entry AFTER DELETE ON treadle_executions
FOR EACH ROW EXECUTE FUNCTION treadle_drop_entry();

-- As in step 3, except that it writes the entries, and that the row of an open call has its tenant
-- and changes as people approve it.
CREATE OR REPLACE FUNCTION treadle_write_status(execution_n bigint, batch jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    touched text;
    its_tenant text;
    entry jsonb := batch->'entry';
BEGIN
    UPDATE treadle_executions SET
        status = batch->>'status', halt_reason = batch->>'halt_reason',
        session_id = batch->>'session_id', deadline = (batch->>'deadline')::double precision,
        holds_session = (batch->>'holds_session')::boolean, summary = batch->>'summary'
    WHERE n = execution_n RETURNING treadle_tenant(id) INTO its_tenant;
    INSERT INTO treadle_labels
    SELECT decode(label, 'hex'), execution_n FROM jsonb_array_elements_text(batch->'labels') label;
    IF jsonb_typeof(entry) = 'array' THEN
        INSERT INTO treadle_search (execution, tenant, words, ids, created_at, rehearsal_of)
        VALUES (execution_n, its_tenant, entry->>0, entry->>1, (entry->>2)::double precision, entry->>3);
    END IF;
    IF batch ? 'mentions' THEN
        INSERT INTO treadle_mentions (execution, words, ids, tool, seq)
        SELECT execution_n, m->>0, m->>1, m->>2, (m->>3)::bigint
        FROM jsonb_array_elements(batch->'mentions') m ON CONFLICT DO NOTHING;
    END IF;
    IF batch ? 'touched' THEN
        FOR touched IN SELECT jsonb_array_elements_text(batch->'touched') LOOP
            DELETE FROM treadle_calls WHERE execution = execution_n AND id = touched
            AND kind IS DISTINCT FROM batch->'kinds'->>touched;
        END LOOP;
    ELSE
        DELETE FROM treadle_calls WHERE execution = execution_n AND (id, kind) NOT IN (
            SELECT c->>0, c->>1 FROM jsonb_array_elements(batch->'calls') c);
    END IF;
    INSERT INTO treadle_calls (execution, id, kind, call, tenant, words, ids, since, facets)
    SELECT execution_n, c->>0, c->>1, c->>2, its_tenant, c->>3, c->>4, (c->>5)::double precision, c->>6
    FROM jsonb_array_elements(batch->'calls') WITH ORDINALITY AS t (c, position) ORDER BY position
    ON CONFLICT (execution, id, kind) DO UPDATE SET call = excluded.call, words = excluded.words,
        ids = excluded.ids, since = excluded.since, facets = excluded.facets
    WHERE treadle_calls.call <> excluded.call;
END $$;
