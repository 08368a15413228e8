package contender

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/go-sql-driver/mysql"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/txn"
)

// dsnFlags are the two flags of the driver that change its round trips.
type dsnFlags struct{ interpolateParams, multiStatements bool }

var defaultDSN, interpolated, bothFlags = dsnFlags{}, dsnFlags{true, false}, dsnFlags{true, true}

func (f dsnFlags) connector(s Server, m *Meter) (driver.Connector, error) {
	config, err := mysql.ParseDSN(s.DSN)
	if err != nil {
		return nil, err
	}
	config.InterpolateParams, config.MultiStatements = f.interpolateParams, f.multiStatements
	config.DBName = s.Schema // for sqlc, whose queries cannot name it
	config.DialFunc = m.dialer(s.Proxy, func() { m.Lost.Add(1) })
	config.Logger = &mysql.NopLogger{}
	return mysql.NewConnector(config)
}

func (f dsnFlags) withMysqlx(s Server, m *Meter, use func(*mysqlx.DB) Func) (Func, error) {
	connector, err := f.connector(s, m)
	if err != nil {
		return nil, err
	}
	db, err := mysqlx.New(connector, txn.Config{}, mysqlx.WithPoolSize(PoolSize))
	if err != nil {
		return nil, err
	}
	return use(db), nil
}

func (f dsnFlags) openMysqlx(s Server, q *queries, m *Meter) (Func, error) {
	return f.withMysqlx(s, m, func(db *mysqlx.DB) Func { return inUnit(db, q.transferOn(sqlRepository{db})) })
}

func (f dsnFlags) openQueue(s Server, q *queries, m *Meter) (Func, error) {
	return f.withMysqlx(s, m, func(db *mysqlx.DB) Func {
		return inUnit(db, q.transferOn(queueRepository{sqlRepository{db}, db.Queue}))
	})
}

func (f dsnFlags) readMysqlx(s Server, q *queries, m *Meter) (Func, error) {
	return f.withMysqlx(s, m, func(db *mysqlx.DB) Func { return q.readOn(sqlRepository{db.Autocommit(0)}) })
}

func (f dsnFlags) readThroughSQL(s Server, q *queries, m *Meter) (Func, error) {
	return f.withMysqlx(s, m, func(db *mysqlx.DB) Func { return q.readOn(sqlRepository{db.Autocommit(0).SQL()}) })
}

func (f dsnFlags) plainDB(s Server, m *Meter) (*sql.DB, error) {
	connector, err := f.connector(s, m)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(PoolSize)
	db.SetMaxIdleConns(PoolSize)
	return db, nil
}

func (f dsnFlags) openDatabaseSQL(s Server, q *queries, m *Meter) (Func, error) {
	db, err := f.plainDB(s, m)
	return underDeadline(func(ctx context.Context, t *Transfer) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := q.run(ctx, sqlRepository{tx}, t); err != nil {
			return err
		}
		return tx.Commit()
	}), err
}

func (f dsnFlags) readDatabaseSQL(s Server, q *queries, m *Meter) (Func, error) {
	db, err := f.plainDB(s, m)
	return q.readOn(sqlRepository{db}), err
}
