package mysqlx

import (
	"context"
	"database/sql/driver"
	"net"
	"reflect"

	"github.com/go-sql-driver/mysql"
)

// abortWith has raw's socket closed when life ends, and returns the context to give
// the driver. To watch a context that can end, the driver switches goroutines twice
// for each call, which costs a quarter of a statement's time on loopback.
//
// The driver offers no way to its socket that keeps a registered dialer in use, so
// this reads the field. Behind a wrapper there is none, and the driver watches life.
func abortWith(life context.Context, raw driver.Conn) context.Context {
	conn := reflect.Indirect(reflect.ValueOf(raw))
	if conn.Type().PkgPath() != reflect.TypeFor[mysql.Config]().PkgPath() {
		return life
	}
	field := conn.FieldByName("rawConn")
	if !field.IsValid() || field.Type() != reflect.TypeFor[net.Conn]() || field.IsNil() {
		return life
	}
	socket := *(*net.Conn)(field.Addr().UnsafePointer())
	context.AfterFunc(life, func() { _ = socket.Close() })
	return unwatched{life}
}

// An unwatched context has no channel to wait on. The driver still asks for its
// error before each call.
type unwatched struct{ context.Context }

func (unwatched) Done() <-chan struct{} { return nil }
