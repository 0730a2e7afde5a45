-- The types $1, and those that they are made of.
WITH RECURSIVE wanted AS (
    SELECT unnest($1::oid[]) AS oid
    UNION SELECT (SELECT greatest(typelem, typbasetype) FROM pg_type WHERE oid = wanted.oid) FROM wanted)
SELECT json_build_object('oid', t.oid::int8, 'name', typname, 'kind', typtype, 'modifier', typtypmod,
    'inner', CASE WHEN typtype = 'd' THEN typbasetype WHEN typinput = 'array_in'::regproc THEN typelem ELSE 0 END::int8,
    'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))::text
FROM pg_type t WHERE t.oid = ANY (ARRAY(SELECT oid FROM wanted))
