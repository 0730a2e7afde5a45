-- Follows tree.sql. Fingerprints the tables $2. It reads only catalog rows, so it takes no lock on a
-- table, and under an old snapshot it shows the table as it was then.
, files AS (
    SELECT root, json_agg(json_build_array(oid::int8, relfilenode::int8) ORDER BY oid) AS list
    FROM tree WHERE relkind = 'r' GROUP BY root
)
SELECT json_build_object(
    'oid', c.oid::int8,
    'name', json_build_object('schema', n.nspname, 'table', c.relname),
    'partitioned', c.relkind = 'p',
    'columns', coalesce(columns.writers, '{}'),
    'last_filled', coalesce(columns.last_filled, 0),
    'files', coalesce(files.list, '[]'),
    'membership', coalesce((SELECT min(entry::int8) FROM listings WHERE relation = c.oid),
        (SELECT min(entry::int8) FROM pg_partition_ancestors(c.oid) JOIN listings ON relation = relid WHERE c.relispartition), 0),
    -- A system column's row is written once, and the row type's again on a rename or a move.
    'born', birth.xmin::text::int8,
    'published_from_birth', coalesce((SELECT xmin FROM pg_type WHERE oid = c.reltype) = birth.xmin
        AND (p.puballtables OR member.oid IS NULL AND c.xmin = birth.xmin) 
        AND age(p.written_by) > age(birth.xmin) AND c.relfilenode IN (c.oid, 0), false),
    'revision', concat(c.xmin, ARRAY(SELECT xmin::text FROM pg_index WHERE indrelid = c.oid ORDER BY indexrelid))
)::text
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute birth ON birth.attrelid = c.oid AND birth.attnum = -1
LEFT JOIN files ON files.root = c.oid
LEFT JOIN publication p ON true
LEFT JOIN pg_publication_rel member ON member.prpubid = p.oid AND member.prrelid = c.oid
CROSS JOIN LATERAL (
    SELECT array_agg(xmin::text::int8 ORDER BY attnum) AS writers, max(attnum) FILTER (WHERE atthasmissing OR EXISTS (
        -- A partitioned table keeps that flag in its partitions.
        SELECT FROM pg_inherits i JOIN pg_attribute l ON l.attrelid = i.inhrelid
        WHERE c.relkind = 'p' AND i.inhparent = c.oid AND l.attname = a.attname AND (l.atthasmissing OR a.atthasdef AND l.xmin = a.xmin))) AS last_filled
    FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0
) columns
WHERE c.oid = ANY ($2)
