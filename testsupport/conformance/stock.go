package conformance

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

// A stock passes databases on from case to case, because creating one costs
// more than most cases do.
type stock struct {
	mu   sync.Mutex
	idle map[testsupport.Kind][]*testsupport.Database
}

func newStock(t *testing.T) *stock {
	s := &stock{idle: make(map[testsupport.Kind][]*testsupport.Database)}
	t.Cleanup(func() {
		var closing sync.WaitGroup
		for _, databases := range s.idle {
			for _, d := range databases {
				closing.Go(func() { assert.NoError(t, d.Close()) })
			}
		}
		closing.Wait()
	})
	return s
}

// lend gives f a database with the standard tables and no sessions, until its case ends.
func (s *stock) lend(f *fixture) {
	t, kind := f.t, f.Kind
	s.mu.Lock()
	if n := len(s.idle[kind]); n > 0 {
		f.server, s.idle[kind] = s.idle[kind][n-1], s.idle[kind][:n-1]
	}
	s.mu.Unlock()

	setUp := emptyTables
	if f.server == nil {
		server, err := testsupport.Shared(kind)
		require.NoError(t, err)
		f.server, err = server.NewDatabase(context.Background())
		require.NoError(t, err)
		setUp = createTables + emptyTables
	}
	t.Cleanup(func() {
		if t.Failed() || f.spent || !deserted(f.server) {
			assert.NoError(t, f.server.Close())
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.idle[kind] = append(s.idle[kind], f.server)
	})

	for _, table := range column[string](f, f.sql.tables) {
		if table != "items" && table != "counters" {
			setUp = "DROP TABLE IF EXISTS " + table + " CASCADE; " + setUp
		}
	}
	f.server.Exec(t, setUp)
}

const (
	createTables = `CREATE TABLE items (id int PRIMARY KEY); CREATE TABLE counters (id int PRIMARY KEY, n int NOT NULL);`
	emptyTables  = `DELETE FROM items; DELETE FROM counters; INSERT INTO counters VALUES (1, 0), (2, 0), (3, 0)`
)

// deserted reports whether the database's last session goes soon.
func deserted(d *testsupport.Database) bool {
	for pause := time.Millisecond; pause < time.Second; pause *= 2 {
		time.Sleep(pause)
		if a, err := d.Activity(context.Background()); err != nil || a.Sessions == 0 {
			return err == nil
		}
	}
	return false
}
