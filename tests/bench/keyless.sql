-- After orders.sql: the same rows without a primary key. `id` serves as the chunk key.
ALTER TABLE orders DROP CONSTRAINT orders_pkey, REPLICA IDENTITY FULL;
CREATE INDEX ON orders (id);
