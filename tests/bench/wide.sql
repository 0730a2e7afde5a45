-- After orders.sql: each row also has a jsonb document of about 10 kB.
ALTER TABLE orders ADD COLUMN document jsonb;

CREATE FUNCTION add_document() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    SELECT jsonb_agg(jsonb_build_object('line', line, 'sku', md5(NEW.id || '/' || line), 'quantity', 1 + line % 7,
                                        'warehouse', 'north-' || (NEW.id + line) % 40))
    INTO NEW.document
    FROM generate_series(1, 104) AS line;
    RETURN NEW;
END
$$;

CREATE TRIGGER add_document BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION add_document();
