-- No primary key. Each row is there twice, and some have no till.
CREATE TABLE sales (till integer, item text, amount numeric(10, 2) NOT NULL, day date, sold_at timestamp);
CREATE INDEX ON sales (till);
ALTER TABLE sales REPLICA IDENTITY FULL;

INSERT INTO sales
SELECT nullif(n % 1000, 0), 'item ' || n % 97, n * 7919 % 100000 / 100.0, date '2025-01-01' + n % 365,
       timestamp '2025-01-01' + n * interval '1.000001 s'
FROM generate_series(1, 10000) n, generate_series(1, 2);
