package contender

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/go-sql-driver/mysql"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/txn"
)

func newConnector(s Server, m *Meter) (driver.Connector, error) {
	config, err := mysql.ParseDSN(s.DSN)
	if err != nil {
		return nil, err
	}
	config.DialFunc = m.dialer(s.Proxy, func() { m.Lost.Add(1) })
	config.Logger = &mysql.NopLogger{}
	return mysql.NewConnector(config)
}

func openMysqlx(s Server, q *queries, m *Meter) (Func, error) {
	connector, err := newConnector(s, m)
	if err != nil {
		return nil, err
	}
	db, err := mysqlx.New(connector, txn.Config{}, mysqlx.WithPoolSize(PoolSize))
	return inUnit(db, q, sqlRepository{db}), err
}

func openDatabaseSQL(s Server, q *queries, m *Meter) (Func, error) {
	connector, err := newConnector(s, m)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(PoolSize)
	db.SetMaxIdleConns(PoolSize)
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
	}), nil
}
