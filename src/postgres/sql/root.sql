-- In the place of tree.sql: the tables $2 without their partitions.
, tree AS (SELECT oid AS root, oid, relkind FROM pg_class WHERE oid = ANY ($2))
