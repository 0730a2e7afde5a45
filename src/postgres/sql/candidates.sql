-- Every table that a publication could hold, and whether $1 streams it under its own name.
SELECT json_build_object(
    'oid', c.oid::int8,
    'name', json_build_object('schema', n.nspname, 'table', c.relname),
    'partitioned', c.relkind = 'p',
    'published', c.oid IN (SELECT t.relid FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t WHERE p.pubname = $1::text),
    'ancestors', CASE WHEN c.relispartition THEN ARRAY(SELECT relid::int8 FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid) ELSE '{}' END
)::text
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND c.oid >= 16384 AND n.nspname <> 'information_schema'
ORDER BY n.nspname, c.relname
