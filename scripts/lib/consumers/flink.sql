CREATE TABLE sales_json (till INT, item STRING, amount DECIMAL(10, 2), `day` INT, sold_at BIGINT) WITH (
  'connector' = 'kafka',
  'topic' = '@NAME@_json.public.sales',
  'properties.bootstrap.servers' = '@BROKERS@',
  'properties.isolation.level' = 'read_committed',
  'scan.startup.mode' = 'earliest-offset',
  'format' = 'debezium-json'
);

CREATE TABLE sales_avro (till INT, item STRING, amount DECIMAL(10, 2), `day` DATE, sold_at BIGINT) WITH (
  'connector' = 'kafka',
  'topic' = '@NAME@_avro.public.sales',
  'properties.bootstrap.servers' = '@BROKERS@',
  'properties.isolation.level' = 'read_committed',
  'scan.startup.mode' = 'earliest-offset',
  'format' = 'debezium-avro-confluent',
  'debezium-avro-confluent.url' = '@REGISTRY@'
);

CREATE TABLE totals (format STRING, sales BIGINT, amount DECIMAL(38, 2), tills BIGINT, days BIGINT, micros BIGINT)
WITH ('connector' = 'print');

EXECUTE STATEMENT SET BEGIN
INSERT INTO totals
SELECT 'json', COUNT(*), SUM(amount), SUM(till), SUM(`day` - 20089), SUM(CAST(MOD(sold_at, 1000000) AS BIGINT))
FROM sales_json;
INSERT INTO totals
SELECT 'avro', COUNT(*), SUM(amount), SUM(till), SUM(TIMESTAMPDIFF(DAY, DATE '2025-01-01', `day`)),
       SUM(CAST(MOD(sold_at, 1000000) AS BIGINT))
FROM sales_avro;
END;
