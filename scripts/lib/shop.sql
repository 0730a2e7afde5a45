-- The shop of scripts/demo.
CREATE TABLE customers (id serial PRIMARY KEY, name text NOT NULL);
CREATE TABLE orders (
    id       serial PRIMARY KEY,
    customer integer NOT NULL REFERENCES customers,
    total    numeric(8, 2) NOT NULL,
    due      date
);

-- No primary key, and two of the rows are identical.
CREATE TABLE scans (till integer, item text);
CREATE INDEX ON scans (till);
ALTER TABLE scans REPLICA IDENTITY FULL;

INSERT INTO customers (name) VALUES ('Corner Café'), ('Harbour Books');
INSERT INTO orders (customer, total, due) VALUES (1, 12.50, '2025-03-01'), (2, 80.00, NULL);
INSERT INTO scans VALUES (1, 'apple'), (1, 'apple'), (2, 'bread');
