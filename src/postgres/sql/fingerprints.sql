-- Follows tree.sql. Fingerprints the tables $2. It reads only catalog rows, so it takes no lock on a
-- table, and under an old snapshot it shows the table as it was then.
, files AS (
    SELECT root, json_agg(json_build_array(oid::int8, relfilenode::int8) ORDER BY oid) AS list,
           array_agg(reltoastrelid::int8 ORDER BY oid) AS toasts, array_agg(attachment % 4294967296 ORDER BY oid) AS attachments
    FROM tree WHERE relkind = 'r' GROUP BY root
), filled AS (
    -- A partitioned table keeps that flag in its partitions.
    SELECT root, array_agg(DISTINCT a.attnum) AS columns
    FROM tree JOIN pg_attribute l ON l.attrelid = tree.oid AND l.atthasmissing JOIN pg_attribute a ON a.attrelid = root AND a.attname = l.attname
    GROUP BY root
), listed AS (
    SELECT root, coalesce(min(entry::int8) FILTER (WHERE relation = root), min(entry::int8)) AS membership,
           json_agg(json_build_object('xmin', written_by::text::int8, 'digest', (entry::int8 + CASE
               WHEN (SELECT puballtables FROM publication) THEN 0
               WHEN by_name THEN attachment
               -- A move to another schema rewrites this row.
               ELSE attachment + coalesce((SELECT min(xmin::text::int8) FROM pg_depend WHERE classid = 'pg_class'::regclass
                                           AND objid = relation AND objsubid = 0 AND refclassid = 'pg_namespace'::regclass), 0)
               END) % 4294967296) ORDER BY entry, relation) AS list
    FROM listings GROUP BY root
)
SELECT json_build_object(
    'oid', c.oid::int8,
    'name', json_build_object('schema', n.nspname, 'table', c.relname),
    'partitioned', c.relkind = 'p',
    'columns', ARRAY(SELECT xmin::text::int8 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
    'filled', coalesce(filled.columns, '{}'),
    'files', coalesce(files.list, '[]'),
    'toasts', coalesce(files.toasts, '{}'),
    'attachments', CASE WHEN c.relkind = 'p' THEN coalesce(files.attachments, '{}') ELSE '{}' END,
    'membership', coalesce(listed.membership, 0),
    'listings', coalesce(listed.list, '[]'),
    'publication', coalesce((SELECT written::text::int8 FROM publication), 0),
    'revision', concat(c.xmin, ARRAY(SELECT xmin::text FROM pg_index WHERE indrelid = c.oid ORDER BY indexrelid))
)::text
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN files ON files.root = c.oid
LEFT JOIN filled ON filled.root = c.oid
LEFT JOIN listed ON listed.root = c.oid
WHERE c.oid = ANY ($2)
