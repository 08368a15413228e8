package mysqlx

import (
	"strconv"

	"github.com/txbound/txbound/txn"
)

func (p *pool) Stats() txn.PoolStats {
	stats := p.sql.Stats()
	return txn.PoolStats{Max: stats.MaxOpenConnections, Idle: stats.Idle, InUse: stats.InUse}
}

func (*pool) Code(err error) string {
	if n := number(err); n != 0 {
		return strconv.Itoa(int(n))
	}
	return ""
}
