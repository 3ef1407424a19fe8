-- Step 4: an index for listing executions by their last update.
--
-- The time is read out of the summary, so the two cannot disagree, and a commit that leaves the
-- status alone never touches the index. The summary is matched as text because it may be damaged,
-- or hold a NUL that jsonb refuses. A damaged one is listed last.

CREATE FUNCTION treadle_updated_at(summary text) RETURNS double precision
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(substring(
        left(split_part(summary, '"updated_at":', 2), 24) FROM '^[0-9]+[.]?[0-9]*'
    )::double precision, 0)
$$;

CREATE INDEX treadle_by_update ON treadle_executions (treadle_updated_at(summary), n);
