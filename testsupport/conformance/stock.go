package conformance

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

// A site is a database, and its PgBouncer if the target has one.
type site struct {
	server  *testsupport.Database
	bouncer *testsupport.PgBouncer
}

func (s site) close() (err error) {
	if s.bouncer != nil {
		err = s.bouncer.Stop()
	}
	return errors.Join(err, s.server.Close())
}

// A stock passes sites on from case to case, because making one costs more than
// most cases do.
type stock struct {
	mu   sync.Mutex
	idle map[siteKind][]site
}

type siteKind struct {
	kind    testsupport.Kind
	server  *testsupport.Server
	bouncer bool
}

func newStock(t *testing.T) *stock {
	s := &stock{idle: make(map[siteKind][]site)}
	t.Cleanup(func() {
		var closing sync.WaitGroup
		for _, sites := range s.idle {
			for _, site := range sites {
				closing.Go(func() { assert.NoError(t, site.close()) })
			}
		}
		closing.Wait()
	})
	return s
}

// lend gives f a site with the standard tables and no clients, until its case ends.
func (s *stock) lend(f *fixture) {
	t, kind := f.t, siteKind{f.Kind, f.Server, f.PgBouncer}
	s.mu.Lock()
	if n := len(s.idle[kind]); n > 0 {
		f.site, s.idle[kind] = s.idle[kind][n-1], s.idle[kind][:n-1]
	}
	s.mu.Unlock()

	setUp := emptyTables
	if f.server == nil {
		var err error
		server := f.Server
		if server == nil {
			server, err = testsupport.Shared(f.Kind)
			require.NoError(t, err)
		}
		f.server, err = server.NewDatabase(context.Background())
		require.NoError(t, err)
		setUp = createTables + emptyTables
	}
	t.Cleanup(func() {
		if t.Failed() || f.spent || !f.deserted() {
			assert.NoError(t, f.close())
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.idle[kind] = append(s.idle[kind], f.site)
	})
	if f.PgBouncer && f.bouncer == nil {
		var err error
		f.bouncer, err = f.server.NewPgBouncer(context.Background())
		require.NoError(t, err)
	}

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

// deserted reports whether the site's last client goes soon. PgBouncer may keep
// a few idle sessions.
func (s site) deserted() bool {
	kept := 0
	if s.bouncer != nil {
		kept = 4
	}
	for pause := time.Millisecond; pause < time.Second; pause *= 2 {
		time.Sleep(pause)
		if a, err := s.server.Activity(context.Background()); err != nil || a.Sessions <= kept && idle(a) {
			return err == nil
		}
	}
	return false
}

func idle(a testsupport.Activity) bool { return a.Transactions == 0 && len(a.Statements) == 0 }
