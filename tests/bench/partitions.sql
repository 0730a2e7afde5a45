-- After orders.sql: the table has 1,000 partitions, by ranges of its key. psql -v rows=N
ALTER TABLE orders RENAME TO pattern;
CREATE TABLE orders (LIKE pattern INCLUDING ALL) PARTITION BY RANGE (id);
DROP TABLE pattern;
SELECT format('CREATE TABLE part_%s PARTITION OF orders FOR VALUES FROM (%s) TO (%s)', n, n * size, (n + 1) * size)
FROM generate_series(0, 999) AS n, (SELECT :rows / 1000 + 1 AS size) AS sizes \gexec
