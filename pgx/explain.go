package pgxtx

import "github.com/txbound/txbound/txn/engine"

func (c *conn) Session() engine.Session { return engine.Session{ID: int64(c.pg.PID())} }
