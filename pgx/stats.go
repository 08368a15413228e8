package pgxtx

import "github.com/txbound/txbound/txn"

func (p *pool) Stats() txn.PoolStats {
	stat := p.pool.Stat()
	return txn.PoolStats{Max: int(stat.MaxConns()), Idle: int(stat.IdleConns()), InUse: int(stat.AcquiredConns())}
}

func (*pool) Code(err error) string { return sqlState(err) }
