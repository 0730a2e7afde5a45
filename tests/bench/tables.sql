-- After orders.sql: more tables like it, each with the same rows. Their names sort before its name.
-- psql -v tables=N -v rows=N
SELECT make_orders(1, :rows);
SELECT format('CREATE TABLE %1$I (LIKE orders INCLUDING ALL); INSERT INTO %1$I TABLE orders', 'copy_' || n)
FROM generate_series(1, :tables - 1) AS n \gexec
TRUNCATE orders;
