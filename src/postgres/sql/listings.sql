-- How the publication $1 lists the tables $2 (all, if that is NULL) and those above them: by name, by their schema or as
-- one of all, with the catalog row that does so. pg_publication_tables would lock every table, and so wait behind any DDL.
-- Each OFFSET 0 keeps a lookup by index, so that one table costs the same however many there are.
WITH RECURSIVE publication AS (SELECT *, xmin AS written FROM pg_publication WHERE pubname = $1::text),
-- Through pg_depend, because PostgreSQL 14 has no catalog of published schemas.
schema_links AS MATERIALIZED (
    SELECT objid, refclassid, refobjid, xmin AS written FROM pg_depend WHERE classid = to_regclass('pg_publication_namespace')
), schemas AS MATERIALIZED (
    SELECT schema.refobjid AS namespace, objid, entry.written
    FROM schema_links entry JOIN schema_links schema USING (objid)
    WHERE entry.refclassid = 'pg_publication'::regclass AND entry.refobjid = (SELECT oid FROM publication)
      AND schema.refclassid = 'pg_namespace'::regclass
), lineage AS (
    -- With the sum of the transactions that attached the table to each one above it.
    SELECT oid AS root, oid, relnamespace, relispartition, 0::int8 AS attachment FROM pg_class
    WHERE oid = ANY (coalesce($2::oid[], ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND oid >= 16384)))
    UNION ALL
    SELECT root, above.oid, above.relnamespace, above.relispartition, attachment + above.attached_by
    FROM lineage, LATERAL (
        SELECT c.oid, c.relnamespace, c.relispartition, i.xmin::text::int8 AS attached_by
        FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhparent WHERE i.inhrelid = lineage.oid OFFSET 0) above
    WHERE lineage.relispartition
), listings AS MATERIALIZED (
    SELECT root, lineage.oid AS relation, attachment, listing.* FROM lineage, LATERAL (
        SELECT r.oid AS entry, r.xmin AS written_by, true AS by_name FROM pg_publication_rel r
        WHERE prrelid = lineage.oid AND prpubid = (SELECT oid FROM publication)
        UNION ALL SELECT oid, written, false FROM publication WHERE puballtables
        UNION ALL SELECT objid, written, false FROM schemas WHERE namespace = relnamespace
        OFFSET 0) listing
)
