-- A pgbench script: one order in each transaction.
SELECT make_orders(id, id) FROM nextval('order_ids') AS id;
