-- name: TakeStock :execrows
UPDATE stock SET available = available - @quantity WHERE sku = @sku AND available >= @quantity;

-- name: ReturnStock :exec
UPDATE stock SET available = available + @quantity WHERE sku = @sku;

-- name: CreateOrder :one
INSERT INTO orders (sku, quantity) VALUES ($1, $2) RETURNING *;

-- name: GetOrder :one
SELECT * FROM orders WHERE id = $1;

-- name: CancelOrder :one
UPDATE orders SET state = 'canceled' WHERE id = $1 AND state = 'placed' RETURNING *;

-- name: EndOfPart :one
SELECT id FROM (SELECT id FROM orders WHERE orders.id > @after_id AND orders.id <= @last_id ORDER BY id LIMIT @most) part
ORDER BY id DESC LIMIT 1;

-- name: AddEvent :exec
INSERT INTO events (topic, order_id) VALUES ($1, $2);

-- name: TakeEvent :one
DELETE FROM events WHERE id = (SELECT id FROM events ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING *;

-- name: CreateExport :one
INSERT INTO exports (last_order_id) SELECT coalesce(max(id), 0) FROM orders RETURNING id;

-- name: GetExport :one
SELECT * FROM exports WHERE id = $1;

-- name: LockExport :one
SELECT * FROM exports WHERE id = $1 FOR UPDATE;

-- name: AddExportPart :exec
WITH advanced AS (
    UPDATE exports SET parts = parts + 1, done_order_id = @done_order_id WHERE id = @id RETURNING id, parts
)
INSERT INTO export_parts (export_id, part, csv) SELECT advanced.id, advanced.parts, @csv FROM advanced;

-- name: EndExport :exec
UPDATE exports SET state = @state WHERE id = @id AND state = 'pending';

-- name: GetExportPart :one
SELECT csv FROM export_parts WHERE export_id = $1 AND part = $2;
