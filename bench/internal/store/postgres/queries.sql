-- name: AddToAccount :exec
UPDATE accounts SET abalance = abalance + sqlc.arg(delta) WHERE aid = sqlc.arg(aid);

-- name: Balance :one
SELECT abalance FROM accounts WHERE aid = sqlc.arg(aid);

-- name: AddToTeller :exec
UPDATE tellers SET tbalance = tbalance + sqlc.arg(delta) WHERE tid = sqlc.arg(tid);

-- name: AddToBranch :exec
UPDATE branches SET bbalance = bbalance + sqlc.arg(delta) WHERE bid = sqlc.arg(bid);

-- name: AddHistory :exec
INSERT INTO history (tid, bid, aid, delta, mtime, transfer) VALUES ($1, $2, $3, $4, CURRENT_TIMESTAMP, $5);
