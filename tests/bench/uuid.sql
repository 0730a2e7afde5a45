-- After orders.sql: the uuid is the key, so key order is unrelated to the order on disk.
ALTER TABLE orders DROP CONSTRAINT orders_pkey;
ALTER TABLE orders RENAME id TO serial_number;
ALTER TABLE orders RENAME reference TO id;
ALTER TABLE orders ADD PRIMARY KEY (id);
