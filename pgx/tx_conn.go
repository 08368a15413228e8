package pgxtx

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

var errEscapes = errors.New("pgxtx: a statement on Tx.Conn would escape the unit: use the Tx's own methods, " +
	"DB.CopyTo with pgxtx.Context, or DB.Pool for work outside a transaction")

// Conn returns a connection to nowhere, on which statements fail with errEscapes.
// It has the pool's query mode, which libraries such as River read.
func (t *tx) Conn() *pgx.Conn {
	t.decoyOnce.Do(func() {
		config, err := decoyConfig()
		if err != nil {
			return
		}
		config = config.Copy()
		config.DefaultQueryExecMode = t.db.pool.Config().ConnConfig.DefaultQueryExecMode
		config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return newNowhere(), nil }
		t.decoy, _ = pgx.ConnectConfig(context.Background(), config) // only a PG variable of the environment can fail it
	})
	return t.decoy
}

var decoyConfig = sync.OnceValues(func() (*pgx.ConnConfig, error) {
	return pgx.ParseConfig("host=127.0.0.1 password=none sslmode=disable target_session_attrs=any channel_binding=disable")
})

// nowhere is a net.Conn that accepts a login and nothing more.
type nowhere struct{ reply *strings.Reader }

func newNowhere() nowhere {
	const accepted, ready = "R\x00\x00\x00\x08\x00\x00\x00\x00", "Z\x00\x00\x00\x05T"
	return nowhere{strings.NewReader(accepted + ready)}
}

func (n nowhere) Read(p []byte) (int, error) {
	if n.reply.Len() == 0 {
		return 0, errEscapes
	}
	return n.reply.Read(p)
}

func (n nowhere) Write(p []byte) (int, error) {
	if n.reply.Len() == 0 {
		return 0, errEscapes
	}
	return len(p), nil
}

func (nowhere) Close() error                     { return nil }
func (nowhere) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (nowhere) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (nowhere) SetDeadline(time.Time) error      { return nil }
func (nowhere) SetReadDeadline(time.Time) error  { return nil }
func (nowhere) SetWriteDeadline(time.Time) error { return nil }
