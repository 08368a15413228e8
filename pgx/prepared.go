package pgxtx

import (
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/txbound/txbound/txn"
)

// maxPrepared is how many texts of queued writes a connection remembers.
const maxPrepared = 512

// prepared holds the descriptions of queued writes, since pgx keeps its own
// cache to itself. In pgx's statement-cache mode they are also prepared on the
// server, by name.
type prepared struct {
	bySQL   map[string]*pgconn.StatementDescription
	named   *pgconn.StatementDescription // remainderSQL, if it is prepared
	count   int                          // for unique names
	evicted []string                     // names yet to be closed on the server
}

var unnamedRemainder = &pgconn.StatementDescription{SQL: remainderSQL}

func (p *prepared) remainder() *pgconn.StatementDescription {
	if p.named != nil {
		return p.named
	}
	return unnamedRemainder
}

func (p *prepared) evict(sql string) {
	if sd := p.bySQL[sql]; sd != nil && sd.Name != "" {
		p.evicted = append(p.evicted, sd.Name)
	}
	delete(p.bySQL, sql)
}

// closeEvicted must come first in a flight, where no error can make the server
// skip it.
func (p *prepared) closeEvicted(f *flight) {
	for _, name := range p.evicted {
		f.buf, _ = (&pgproto3.Close{ObjectType: 'S', Name: name}).Encode(f.buf)
	}
	p.evicted = nil
}

// describe returns the description that a write needs in the given mode, which
// in two of them is none.
func (c *conn) describe(st *txn.Statement, mode pgx.QueryExecMode, sql string) (*pgconn.StatementDescription, error) {
	if err := c.checkPrepared(st); err != nil {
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
	if err := c.precede(st.Context(), st.Deadline()); err != nil {
		return nil, err
	}
	name := ""
	if mode == pgx.QueryExecModeCacheStatement {
		p.count++
		name = "txbound_" + strconv.Itoa(p.count)
	}
	sd, err := c.pg.Prepare(st.Context(), name, sql, nil)
	if err = c.arrive(st.Context(), err); err != nil {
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
	if p.bySQL == nil {
		p.bySQL = make(map[string]*pgconn.StatementDescription)
	}
	p.bySQL[sql] = sd
	return sd, nil
}

// checkPrepared prepares remainderSQL through pgx, once for each unit. That
// sends nothing unless the connection is new or pgx's DeallocateAll has run, in
// which case our own statements are gone too.
func (c *conn) checkPrepared(st *txn.Statement) error {
	if c.checked || c.config.DefaultQueryExecMode != pgx.QueryExecModeCacheStatement {
		return nil
	}
	sd, err := c.pgx.Prepare(st.Context(), "txbound_remainder", remainderSQL)
	if err != nil {
		return err
	}
	if c.checked = true; sd != c.prepared.named {
		c.prepared.named, c.prepared.bySQL = sd, nil
	}
	return nil
}
