package main

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/bench/internal/store"
	"github.com/txbound/txbound/bench/internal/worker"
)

func (s *site) createTables(ctx context.Context, scale int) error {
	var statements []string
	for table := range strings.Lines(store.Schema) {
		statements = append(statements, strings.Replace(strings.TrimRight(table, ";\r\n"), "TABLE ", "TABLE @", 1))
	}
	statements = append(statements, "CREATE TABLE @numbers (n int PRIMARY KEY)", "INSERT INTO @numbers VALUES (1)")
	for have := 1; have < worker.AccountsPerBranch; have *= 2 { // The servers share no way to generate a series.
		statements = append(statements, fmt.Sprintf("INSERT INTO @numbers SELECT n + %d FROM @numbers WHERE n <= %d", have, worker.AccountsPerBranch-have))
	}
	for b := range scale {
		const rows = "INSERT INTO @%s SELECT n + %d, %d, 0, '' FROM @numbers WHERE n <= %d"
		statements = append(statements,
			fmt.Sprintf("INSERT INTO @branches VALUES (%d, 0, '')", b+1),
			fmt.Sprintf(rows, "tellers", b*worker.TellersPerBranch, b+1, worker.TellersPerBranch),
			fmt.Sprintf(rows, "accounts", b*worker.AccountsPerBranch, b+1, worker.AccountsPerBranch))
	}
	if s.Postgres {
		statements = append(statements, "VACUUM ANALYZE @branches, @tellers, @accounts, @numbers")
	}
	for _, statement := range statements {
		if !s.Postgres && strings.HasPrefix(statement, "CREATE") {
			statement += " ENGINE=InnoDB CHARSET=utf8mb4"
		}
		if _, err := s.db.ExecContext(ctx, s.query(statement)); err != nil {
			return fmt.Errorf("making the tables: %w", err)
		}
	}
	return nil
}

// books holds what each table should add up to, going by the history.
type books struct{ accounts, tellers, branches int64 }

// audit empties the history. It returns the transfers that were in it, and
// whether tellers and branches moved by their sum.
func (s *site) audit(ctx context.Context) (stored map[int64]bool, balanced bool, err error) {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return nil, false, err
	}
	defer func() { _ = tx.Rollback() }()

	// The locks wait for any COMMIT whose caller has given up on it.
	var tellers, branches int64
	if err := tx.QueryRowContext(ctx, s.query("SELECT sum(tbalance) FROM (SELECT tbalance FROM @tellers FOR UPDATE) t")).Scan(&tellers); err != nil {
		return nil, false, err
	}
	if err := tx.QueryRowContext(ctx, s.query("SELECT sum(bbalance) FROM @branches")).Scan(&branches); err != nil {
		return nil, false, err
	}
	stored, moved, err := s.readHistory(ctx, tx)
	if err != nil {
		return nil, false, err
	}
	if _, err := tx.ExecContext(ctx, s.query("DELETE FROM @history")); err != nil {
		return nil, false, err
	}
	balanced = tellers == s.books.tellers+moved && branches == s.books.branches+moved
	s.books = books{s.books.accounts + moved, tellers, branches} // One fault is blamed only once.
	return stored, balanced, tx.Commit()
}

func (s *site) readHistory(ctx context.Context, tx *sql.Tx) (stored map[int64]bool, moved int64, err error) {
	query, args := "SELECT transfer, delta FROM @history", []any(nil)
	if !s.Postgres { // A row whose text was mangled does not count.
		query, args = query+" WHERE HEX(filler) = $1", []any{fmt.Sprintf("%X", contender.Note)}
	}
	rows, err := tx.QueryContext(ctx, s.query(query), args...)
	if err != nil {
		return nil, 0, err
	}
	defer rows.Close()
	stored = map[int64]bool{}
	for rows.Next() {
		var id, delta int64
		if err := rows.Scan(&id, &delta); err != nil {
			return nil, 0, err
		}
		stored[id] = true
		moved += delta
	}
	return stored, moved, rows.Err()
}

// auditAccounts reads too much to follow every slice, so it follows each case.
func (s *site) auditAccounts(ctx context.Context) (balanced bool, err error) {
	want := s.books.accounts
	err = s.db.QueryRowContext(ctx, s.query("SELECT sum(abalance) FROM @accounts")).Scan(&s.books.accounts)
	return s.books.accounts == want, err
}

// falseOutcomes counts the successes that are not stored and the failures that are.
func falseOutcomes(t *worker.Tally, stored map[int64]bool) (n int) {
	claimed := map[int64]bool{}
	for _, id := range t.Succeeded {
		claimed[id] = true
	}
	for _, id := range t.InDoubt {
		claimed[id] = stored[id]
	}
	for id := int64(1); id <= t.Started; id++ {
		if claimed[id] != stored[id] {
			n++
		}
	}
	return n
}
