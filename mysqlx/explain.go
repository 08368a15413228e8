package mysqlx

import "github.com/txbound/txbound/txn/engine"

func (c *conn) Session() engine.Session { return engine.Session{} }

func (c *conn) RollsBackTo(sql string) bool { return c.mode.RollsBackTo(sql) }
