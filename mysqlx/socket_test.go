package mysqlx_test

import (
	"context"
	"database/sql/driver"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func TestAStatementOnASilentLinkIsAbortedWithOrWithoutAWrapper(t *testing.T) {
	for name, wrap := range map[string]func(driver.Conn) driver.Conn{
		"the driver's own": func(c driver.Conn) driver.Conn { return c },
		"wrapped":          editing(),
	} {
		t.Run(name, func(t *testing.T) {
			onBothServers(t, func(t *testing.T, f *fixture) {
				f.grace = 100 * time.Millisecond
				f.openWrapped(wrap)
				require.NoError(t, f.Pool().Ping())
				defer f.proxy.Close() // so that KILL stops trying
				err := f.run(txn.Spec{Timeout: time.Second}, func(ctx context.Context) error {
					f.proxy.Freeze()
					return f.exec(ctx, insert, 1, "a")
				})
				require.ErrorIs(t, err, txn.ErrTimeout)
				assert.True(t, f.report.ConnLost)
			})
		})
	}
}
