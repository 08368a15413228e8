-- name: Open :exec
INSERT INTO balances (id, cents) VALUES (?, ?);

-- name: Add :exec
UPDATE balances SET cents = cents + sqlc.arg(cents) WHERE id = sqlc.arg(id);

-- name: Cents :one
SELECT cents FROM balances WHERE id = ?;

-- name: List :many
SELECT * FROM balances ORDER BY id;
