-- A key table of format 1 on PostgreSQL. Never edit it: a new format gets a new file.
CREATE TABLE txbound_keys (
    name bytea NOT NULL,
    idempotency_key bytea NOT NULL,
    token bytea NOT NULL,
    result bytea NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);

INSERT INTO txbound_keys (name, idempotency_key, token, result, created_at) VALUES
    ('checkout', 'order-1', '\x000102030405060708090a0b0c0d0e0f', '{"id":9007199254740993,"placed":"2020-01-02T03:04:05Z","lines":["tea"]}', '2020-01-02 03:04:05.123456+00'),
    ('checkout', 'Order-1 ', '\x101112131415161718191a1b1c1d1e1f', '42', '2020-01-03 00:00:00+00'),
    ('refund', 'order-1', '\x202122232425262728292a2b2c2d2e2f', 'null', '2020-01-04 00:00:00+00'),
    ('\x636166c3a9', '\x00ff', '\xf0f1f2f3f4f5f6f7f8f9fafbfcfdfeff', '\x22c3a922', '2020-01-05 00:00:00+00');

ALTER TABLE ONLY txbound_keys ADD CONSTRAINT txbound_keys_pkey PRIMARY KEY (name, idempotency_key);
CREATE INDEX txbound_keys_created_at ON txbound_keys USING btree (created_at);
