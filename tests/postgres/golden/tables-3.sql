-- Step 3: each large value is stored once, by its hash. It is part of the record.

CREATE TABLE treadle_values (hash text COLLATE "C" PRIMARY KEY, previous text COLLATE "C", data bytea NOT NULL);
CREATE INDEX treadle_values_after ON treadle_values (previous) WHERE previous IS NOT NULL;

-- A holder is an execution's n, or the hash of a link that has an attachment or a long text.
CREATE TABLE treadle_uses (holder text COLLATE "C", hash text COLLATE "C", PRIMARY KEY (holder, hash));
CREATE INDEX treadle_uses_of ON treadle_uses (hash);

CREATE INDEX treadle_by_session_status ON treadle_executions (session_id, status, n)
WHERE session_id IS NOT NULL;

-- Each of `writes` is {execution, uses, new}, and `contents` has the data of all that is new, in
-- order. Rows go in by their keys' order, so that two writers of the same ones cannot deadlock.
CREATE FUNCTION treadle_keep(writes jsonb, contents bytea[]) RETURNS void LANGUAGE sql AS $$
    WITH given AS (
        SELECT (w->>'execution') AS holder, w FROM jsonb_array_elements(writes) w
    ), fresh AS (
        SELECT holder, v FROM given, jsonb_array_elements(w->'new') v WHERE holder IS NOT NULL
    ), kept AS (
        INSERT INTO treadle_values
        SELECT v->>'hash', v->>'previous', data
        FROM fresh JOIN unnest(contents) WITH ORDINALITY AS c (data, position)
        ON position = (v->>'position')::bigint
        ORDER BY 1 ON CONFLICT DO NOTHING RETURNING hash
    )
    INSERT INTO treadle_uses
    SELECT holder, used FROM given, jsonb_array_elements_text(w->'uses') used
    WHERE holder IS NOT NULL
    UNION SELECT hash, part
    FROM kept JOIN fresh ON v->>'hash' = hash, jsonb_array_elements_text(v->'parts') part
    ON CONFLICT DO NOTHING
$$;

-- The next two keep plans that may have been made for empty tables, so they are held to the
-- indexes. The price which that puts on a scan would have every statement compiled by the JIT.

-- Appends that use values share a lock which a delete holds alone, and both take it before any
-- row's. So no value is freed between the look at it here and the commit of its new use.
-- Gives NULL, and does nothing, if a value that the writer relied on has gone.
CREATE FUNCTION treadle_append_sharing(
    batches jsonb, writer text, writes jsonb, contents bytea[], relied_on text[]
) RETURNS text[] LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    refusals text[];
BEGIN
    PERFORM pg_advisory_xact_lock_shared('treadle_values'::regclass::oid::integer, 0);
    IF (SELECT count(*) FROM treadle_values WHERE hash = ANY (relied_on)) < cardinality(relied_on)
    THEN
        RETURN NULL;
    END IF;
    refusals := treadle_append(batches, writer);
    PERFORM treadle_keep(jsonb_agg(w || jsonb_build_object('execution', (
        SELECT n FROM treadle_executions WHERE id = w->>'id'))), contents)
    FROM jsonb_array_elements(writes) WITH ORDINALITY AS t (w, position)
    WHERE refusals[position] IS NULL;
    RETURN refusals;
END $$;

CREATE FUNCTION treadle_remove_sharing(execution_id text, after bigint) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    gone text[];
    earlier text[] := '{}';
    loose text[];
    refusal text;
BEGIN
    PERFORM pg_advisory_xact_lock('treadle_values'::regclass::oid::integer, 0);
    gone := ARRAY(SELECT n::text FROM treadle_executions WHERE id = execution_id);
    refusal := treadle_remove(execution_id, after);
    WHILE refusal IS NULL AND cardinality(gone) > 0 LOOP
        WITH dropped AS (DELETE FROM treadle_uses WHERE holder = ANY (gone) RETURNING hash)
        SELECT earlier || array_agg(hash) INTO loose FROM dropped;
        WITH freed AS (
            DELETE FROM treadle_values v WHERE hash = ANY (loose)
            AND NOT EXISTS (SELECT FROM treadle_uses WHERE hash = v.hash)
            AND NOT EXISTS (SELECT FROM treadle_values WHERE previous = v.hash)
            RETURNING hash, previous
        )
        SELECT array_agg(hash), array_agg(previous) INTO gone, earlier FROM freed;
    END LOOP;
    RETURN refusal;
END $$;

-- As in step 1, except that a batch with `touched` lists only the open calls among those ids,
-- and leaves the others as they are.
CREATE OR REPLACE FUNCTION treadle_write_status(execution_n bigint, batch jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    touched text;
BEGIN
    UPDATE treadle_executions SET
        status = batch->>'status', halt_reason = batch->>'halt_reason',
        session_id = batch->>'session_id', deadline = (batch->>'deadline')::double precision,
        holds_session = (batch->>'holds_session')::boolean, summary = batch->>'summary'
    WHERE n = execution_n;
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
    INSERT INTO treadle_calls (execution, id, kind, call)
    SELECT execution_n, c->>0, c->>1, c->>2
    FROM jsonb_array_elements(batch->'calls') WITH ORDINALITY AS t (c, position) ORDER BY position
    ON CONFLICT DO NOTHING;
END $$;
