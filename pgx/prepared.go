package pgxtx

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/txbound/txbound/txn/engine"
)

// maxPrepared is how many texts of queued writes a connection remembers.
const maxPrepared = 512

// prepared holds the descriptions of our own statements and of queued writes,
// since pgx keeps its cache to itself.
type prepared struct {
	remainders map[string]*pgconn.StatementDescription // by setting; nil until they are ready
	setAll     map[int]*pgconn.StatementDescription    // by the number of settings
	named      bool                                    // they are prepared by name
	bySQL      map[string]*pgconn.StatementDescription
	count      int      // for unique names
	evicted    []string // names yet to be closed on the server
}

// initSession inspects a new connection, and prepares our statements if they are missing.
func (c *conn) initSession(ctx context.Context) (err error) {
	if c.server == nil {
		if err := c.inspect(ctx); err != nil {
			return err
		}
	}
	p := &c.prepared
	if c.wire != nil && c.wire.deallocated.Swap(false) {
		*p = prepared{count: p.count}
	}
	if p.remainders != nil {
		return nil
	}

	// Names take pgx's statement-cache mode, a session that stays the same, and a
	// wire to see DEALLOCATE ALL go by.
	named := c.wire != nil && !c.server.is(pooled) && c.config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement
	define := func(sql string) *pgconn.StatementDescription {
		sd := &pgconn.StatementDescription{SQL: sql}
		if named && err == nil {
			sd, err = c.pg.Prepare(ctx, p.newName(), sql, nil)
		}
		return sd
	}
	statement, lock := define(c.server.remainderSQL(statementTimeout)), define(c.server.remainderSQL(lockTimeout))
	if err == nil {
		p.named, p.setAll = named, make(map[int]*pgconn.StatementDescription)
		p.bySQL = make(map[string]*pgconn.StatementDescription)
		p.remainders = map[string]*pgconn.StatementDescription{statementTimeout: statement, lockTimeout: lock}
	}
	return err
}

// prepareSetAll returns the statement that sets every limit and all of c.settings.
func (c *conn) prepareSetAll(ctx context.Context) (sd *pgconn.StatementDescription, err error) {
	p, n := &c.prepared, len(c.settings)
	if sd = p.setAll[n]; sd == nil {
		limits := append([]string{statementTimeout, lockTimeout}, c.server.backstops...)
		sd, err = c.pg.Prepare(ctx, p.newName(), setConfigSQL(limits, n), nil)
		p.setAll[n] = sd
	}
	return sd, err
}

func (p *prepared) newName() string {
	p.count++
	return "txbound_" + strconv.Itoa(p.count)
}

func (p *prepared) evict(sql string) {
	if sd := p.bySQL[sql]; sd != nil && sd.Name != "" {
		p.evicted = append(p.evicted, sd.Name)
	}
	delete(p.bySQL, sql)
}

// closeEvicted must come first in a prelude, where no error can make the server
// skip it.
func (p *prepared) closeEvicted(f *prelude) {
	for _, name := range p.evicted {
		f.buf, _ = (&pgproto3.Close{ObjectType: 'S', Name: name}).Encode(f.buf)
	}
	p.evicted = nil
}

// describe returns the description that a write needs in the given mode, which
// in two of them is none.
func (c *conn) describe(st *engine.Statement, mode pgx.QueryExecMode, sql string) (*pgconn.StatementDescription, error) {
	if err := c.initSession(st.Context()); err != nil {
		return nil, err
	}
	if mode == pgx.QueryExecModeExec || mode == pgx.QueryExecModeSimpleProtocol {
		return nil, nil
	}
	p, cached := &c.prepared, mode != pgx.QueryExecModeDescribeExec
	if sd := p.bySQL[sql]; sd != nil && cached {
		return sd, nil
	}

	// The writes before it go first, since it may depend on them.
	if err := c.sendAhead(st.Context(), st.Deadline()); err != nil {
		return nil, err
	}
	name := ""
	if p.named && mode == pgx.QueryExecModeCacheStatement {
		name = p.newName()
	}
	sd, err := c.pg.Prepare(st.Context(), name, sql, nil)
	if _, err = c.collectPrelude(st.Context(), err); err != nil {
		if name != "" && len(p.evicted) < maxPrepared {
			p.evicted = append(p.evicted, name) // it may have been parsed
		}
		return nil, err
	}
	if !cached {
		return sd, nil
	}
	for other := range p.bySQL {
		if len(p.bySQL) < maxPrepared {
			break
		}
		p.evict(other)
	}
	p.bySQL[sql] = sd
	return sd, nil
}
