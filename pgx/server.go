package pgxtx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// The server's settings that bound a unit, all in milliseconds.
const (
	statementTimeout = "statement_timeout"
	lockTimeout      = "lock_timeout"
	txTimeout        = "transaction_timeout" // 17 and later
)

// backstops end the session, and so free its locks, when the client has frozen
// or is cut off: between statements, in the middle of a result, and anywhere.
// The first applies only while it is less than the last, which an error disarms.
var backstops = [...]string{"idle_in_transaction_session_timeout", "tcp_user_timeout", txTimeout}

// A server is what a connection was like before its first unit.
type server struct {
	limits    map[string]int64 // 0 is no limit
	backstops []string         // those that it has
	traits    trait
	clock     clock
}

// A trait is a fact about a session or the way to it. Traits combine as bits.
type trait int64

const (
	muted      trait = 1 << iota // it sends no warnings
	deferrable                   // taking a snapshot may wait
	supavisor                    // it was opened by that pooler
	customized                   // it is no longer as the login left it
	keepsLocks                   // it holds advisory locks, or may not free them
	pooled                       // a pooler stands in between
	reorders                     // the pooler lets a simple query overtake messages that have no Sync
	balances                     // it is pgpool2, which may send a SELECT to one server and the next statement to another
)

// is reports whether s has any of the traits.
func (s *server) is(traits trait) bool { return s.traits&traits != 0 }

// inspectSQL gives the limits, the clock, and the first five traits as their bits.
const inspectSQL = `SELECT name, setting FROM pg_catalog.pg_settings WHERE name IN
('statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout', 'tcp_user_timeout', 'transaction_timeout')
UNION ALL VALUES ('pid', pg_catalog.pg_backend_pid()::text), ('clock', ` + clockSQL + `::text),
('traits', ((pg_catalog.current_setting('client_min_messages') = 'error')::int
+ 2 * pg_catalog.current_setting('default_transaction_deferrable')::bool::int
+ 4 * (pg_catalog.current_setting('application_name') LIKE '%Supavisor%')::int
+ 8 * EXISTS (SELECT FROM pg_catalog.pg_settings WHERE source = 'session')::int
+ 16 * (EXISTS (SELECT FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid())
OR NOT pg_catalog.has_function_privilege('pg_catalog.pg_advisory_unlock_all()', 'EXECUTE'))::int)::text)`

// inspect reads the connection's own limits, which SET LOCAL would otherwise
// loosen. It runs before BEGIN, since a SELECT would take the snapshot.
func (c *conn) inspect(ctx context.Context) error {
	asked := time.Now()
	found, traits, err := c.probe(ctx)
	if code := sqlState(err); strings.HasPrefix(code, "42") || strings.HasPrefix(code, "0A") {
		return c.unsupported(ctx, err)
	} else if err != nil {
		return err
	}
	lacks := func(setting string) bool { _, ok := found[setting]; return !ok }
	if needed := []string{statementTimeout, lockTimeout, backstops[0]}; slices.ContainsFunc(needed, lacks) {
		return c.unsupported(ctx, errors.New("it has no "+needed[slices.IndexFunc(needed, lacks)]))
	}
	if found["pid"] != int64(c.pg.PID()) {
		traits |= pooled
	}
	c.server = &server{limits: found, traits: traits | trait(found["traits"]) | c.pool.traits, clock: clock{found["clock"], asked, time.Now()}}
	c.lateCancels.Store(c.server.is(supavisor))
	c.server.backstops = slices.DeleteFunc(slices.Clone(backstops[:]), lacks)
	return nil
}

// answersClose reports whether something in between answers a Close itself, ahead
// of the server's answer to a Parse. pgpool2 does in streaming replication mode.
func (c *conn) answersClose(ctx context.Context) (early bool, _ error) {
	f := &c.prelude
	defer f.reset()
	f.buf, _ = new(pgproto3.Parse).Encode(f.buf)
	f.buf, _ = (&pgproto3.Close{ObjectType: 'S', Name: "txbound_0"}).Encode(f.buf)
	f.buf = append(f.buf, syncMessage...)
	c.unfit = true // until the answer has been read
	if err := c.write(ctx); err != nil {
		return false, err
	}
	for sawParse := false; ; {
		msg, err := c.pg.ReceiveMessage(ctx)
		switch msg := msg.(type) {
		case nil:
			return false, err
		case *pgproto3.ParseComplete:
			sawParse = true
		case *pgproto3.CloseComplete:
			early = !sawParse
		case *pgproto3.ErrorResponse:
			return false, pgconn.ErrorResponseToPgError(msg)
		case *pgproto3.ReadyForQuery:
			c.unfit = false
			return early, nil
		}
	}
}

// probe sends inspectSQL as a simple query, between an empty statement and its
// Sync. The order of the answers shows whether the two can travel together.
// pgpool2 would lose its place in the protocol at that, so it gets the query alone.
func (c *conn) probe(ctx context.Context) (found map[string]int64, traits trait, err error) {
	isPgpool, err := c.answersClose(ctx)
	if err != nil {
		return nil, 0, err
	}
	f, query, due := &c.prelude, &pgproto3.Query{String: inspectSQL}, 2
	defer f.reset()
	if isPgpool {
		f.buf, _ = query.Encode(f.buf)
		traits, due = reorders|balances, 1
	} else {
		f.command("")
		f.buf, _ = query.Encode(f.buf)
		f.buf = append(f.buf, syncMessage...)
	}
	c.unfit = true // until every answer has been read
	if err := c.write(ctx); err != nil {
		return nil, 0, err
	}
	found = make(map[string]int64)
	status := c.pg.TxStatus()
	for sawParse, answers := isPgpool, 0; answers < due; {
		msg, readErr := c.pg.ReceiveMessage(ctx)
		switch msg := msg.(type) {
		case nil:
			return nil, 0, cmp.Or(err, readErr)
		case *pgproto3.ParseComplete:
			sawParse = true
		case *pgproto3.DataRow:
			if !sawParse {
				traits = pooled | reorders
			}
			if n, bad := strconv.ParseInt(string(msg.Values[1]), 10, 64); bad == nil {
				found[string(msg.Values[0])] = n
			}
		case *pgproto3.ErrorResponse:
			if err = pgconn.ErrorResponseToPgError(msg); !sawParse {
				return nil, 0, err // the query may have been skipped
			}
		case *pgproto3.ReadyForQuery:
			if answers++; msg.TxStatus != status || answers == 2 && !sawParse {
				return nil, 0, errOutOfStep
			}
		}
	}
	c.unfit = false
	return found, traits, err
}

var errOutOfStep = fmt.Errorf("%w: the pooler loses track of pipelined statements; connect without it", txn.ErrConfig)

// unsupported names the server that lacks something.
func (c *conn) unsupported(ctx context.Context, why error) error {
	product := "version " + c.pg.ParameterStatus("server_version")
	if !c.unfit {
		if r := c.pg.ExecParams(ctx, "SELECT version()", nil, nil, nil, nil).Read(); len(r.Rows) == 1 {
			product = string(r.Rows[0][0])
		}
	}
	return fmt.Errorf("%w: pgxtx needs the time limits and catalog of PostgreSQL 15 or later, which it cannot use on this server (%s): %w",
		txn.ErrConfig, product, why)
}

// clockSQL is the server's time, in milliseconds.
const clockSQL = "(1000 * pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()))::int8"

// A clock is one reading of the server's clock, and when we asked for it and got it.
type clock struct {
	ms              int64
	asked, answered time.Time
}

// between returns a time on the server's clock that is surely not before first
// and, if the reading is exact enough, not after last.
func (k clock) between(first, last time.Time) int64 {
	return k.ms + max(first.Sub(k.asked).Milliseconds()+2, last.Sub(k.answered).Milliseconds()-clockDrift.Milliseconds())
}

// A reading is used for maxClockAge, in which two clocks part by less than clockDrift.
const maxClockAge, clockDrift = time.Minute, 30 * time.Millisecond

// readClock renews the reading if it is old.
func (c *conn) readClock(ctx context.Context) error {
	asked := time.Now()
	if asked.Sub(c.server.clock.asked) < maxClockAge {
		return nil
	}
	r := c.pg.ExecParams(ctx, "SELECT "+clockSQL, nil, nil, nil, nil).Read()
	if r.Err != nil {
		return r.Err
	}
	ms, err := strconv.ParseInt(string(r.Rows[0][0]), 10, 64)
	if err == nil {
		c.server.clock = clock{ms, asked, time.Now()}
	}
	return err
}

// ceiling is the most that a setting may be given.
func (s *server) ceiling(setting string) int64 { return cmp.Or(s.limits[setting], math.MaxInt32) }

// limit is the value of a setting for d.
func (s *server) limit(setting string, d time.Duration) int64 {
	if setting == txTimeout {
		d += time.Millisecond // see backstops
	}
	return engine.Limit(d, time.Millisecond, s.ceiling(setting))
}
