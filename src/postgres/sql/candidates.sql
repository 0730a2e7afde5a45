-- Follows listings.sql. The application's tables among those, and whether the publication streams it under its own name.
SELECT json_build_object(
    'oid', c.oid::int8,
    'name', json_build_object('schema', n.nspname, 'table', c.relname),
    'partitioned', c.relkind = 'p',
    'unlogged', c.relpersistence = 'u',
    'xmin', c.xmin::text::int8,
    'published', CASE WHEN (SELECT pubviaroot FROM publication) THEN listed.itself AND NOT listed.above
                      ELSE (listed.itself OR listed.above) AND c.relkind = 'r' END,
    'ancestors', ancestors.oids::int8[]
)::text
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL (
    SELECT CASE WHEN c.relispartition THEN ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid) ELSE '{}' END AS oids OFFSET 0
) ancestors
CROSS JOIN LATERAL (
    SELECT c.oid IN (SELECT relation FROM listings) AS itself,
           (SELECT coalesce(bool_or(ancestor IN (SELECT relation FROM listings)), false) FROM unnest(ancestors.oids) ancestor) AS above
) listed
WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384 AND n.nspname <> 'information_schema'
  AND c.oid = ANY (ARRAY(SELECT oid FROM lineage))
ORDER BY n.nspname, c.relname
