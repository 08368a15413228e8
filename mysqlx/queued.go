package mysqlx

import "context"

// Queue is ExecContext for a write whose result is not needed, so that code
// written for pgxtx's Queue works here too. It runs the write at once. Treat its
// error as one that may come from a later call or from RunInTx.
func (db *DB) Queue(ctx context.Context, query string, args ...any) error {
	_, err := db.ExecContext(ctx, query, args...)
	return err
}

// Queued returns the handle for code that sqlc generates, on which a query marked
// :exec is a [DB.Queue]. Since that runs at once, the handle is db itself.
func (db *DB) Queued() *DB { return db }
