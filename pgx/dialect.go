package pgxtx

import "github.com/txbound/txbound/internal/sqlscan"

func (c *conn) dialect() sqlscan.Dialect {
	return sqlscan.Dialect{BackslashEscapes: c.pg.ParameterStatus("standard_conforming_strings") == "off"}
}

func (c *conn) RollsBackTo(sql string) bool { return c.dialect().RollsBackTo(sql) }
