package mysqlx_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func TestSettingsAreTextInAnySession(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		const name = "it's `a` ?"
		for _, c := range []struct{ charset, mode, value string }{
			{"utf8mb4", "'ANSI,NO_BACKSLASH_ESCAPES'", `\'; DO 1; -- 😀`},
			{"utf8mb4", "''", ""},
			{"latin1", "''", "日本\x00'"},
			{"gbk", "''", "\xbf\x5c'; DO 1; -- "},
		} {
			f.settings = map[string]string{name: c.value, "@Tenant": "Acme"}
			f.open(f.dsn(func(cfg *mysql.Config) {
				cfg.MultiStatements, cfg.InterpolateParams = true, c.charset != "gbk"
				cfg.Params = map[string]string{"sql_mode": c.mode, "charset": c.charset}
			}))
			var value, charset, own string
			var same bool
			require.NoError(t, f.Autocommit(time.Minute).QueryRowContext(t.Context(),
				"SELECT @`it's ``a`` ?`, @tenant = 'acme', CHARSET(@tenant), @@character_set_client").Scan(&value, &same, &charset, &own), c)
			assert.Equal(t, c.value, value)
			assert.True(t, same)
			assert.Equal(t, own, charset)
			assert.Empty(t, f.ask("SELECT @tenant"))
		}
	})
}

func TestBadSettingsRunNothing(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		for _, flags := range []func(*mysql.Config){noFlags, bothFlags} {
			for want, settings := range map[string]map[string]string{
				"1 to 64":            {strings.Repeat("x", 65): "a"},
				"reserved":           {"TXBOUND_step": "1"},
				"same user variable": {"tenant": "a", "Tenant": "b"},
				"Invalid utf8mb4":    {"tenant": "\xff"},
			} {
				f.settings = settings
				f.open(f.dsn(flags))
				assert.ErrorContains(t, f.run(long, func(ctx context.Context) error { return f.Queue(ctx, insert, 1, "a") }), want)
				assert.Equal(t, txn.RolledBack, f.report.Outcome)
			}
		}
		assert.Empty(t, f.stored())
	})
}

func TestSettingsAndLabelCostNoTripAndDoNotOutliveTheUnit(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.settings, f.explain = map[string]string{"tenant": "acme"}, true
		f.open(f.dsn(bothFlags))
		const query = "SELECT CONCAT_WS(' ', @tenant, @txbound_unit)"
		var seen string
		assert.Equal(t, 2, f.unitTrips(func(ctx context.Context) error { return f.QueryRowContext(ctx, query).Scan(&seen) }))
		assert.Equal(t, "acme long", seen)
		assert.Empty(t, f.ask(query))

		require.NoError(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, "SET @tenant = 'other'") }))
		assert.Empty(t, f.ask(query))

		conn, err := f.Autocommit(time.Minute).SQL().Conn(t.Context())
		require.NoError(t, err)
		defer func() { _ = conn.Close() }()
		require.NoError(t, conn.QueryRowContext(t.Context(), query).Scan(&seen))
		clear(f.settings)
		require.NoError(t, conn.QueryRowContext(t.Context(), query).Scan(&seen))
		assert.Equal(t, "autocommit", seen, "in the next transaction of one sql.Conn")
	})
}

func TestASettingCanBeComparedWithAColumn(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, insert, 1, "acme")
		f.settings = map[string]string{"tenant": "acme"}
		for _, collation := range []string{"", "utf8mb4_unicode_ci"} {
			f.open(f.dsn(func(c *mysql.Config) { c.Collation = collation }))
			id, err := f.read(f.Autocommit(time.Minute), "SELECT id FROM t WHERE v = @tenant")
			require.NoError(t, err)
			assert.Equal(t, 1, id)
		}
	})
}

func TestAnEarlierTransactionsSettingIsNotRestoredAsTheSessionsOwn(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.settings = map[string]string{"Tenant": "acme"}
		f.open(f.dsn(bothFlags))
		conn, err := f.Autocommit(time.Minute).SQL().Conn(t.Context())
		require.NoError(t, err)
		require.NoError(t, conn.QueryRowContext(t.Context(), "SELECT 1").Scan(new(int)))
		f.settings = nil
		_, err = conn.ExecContext(t.Context(), "SELECT 'other' INTO @tenant")
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		assert.Empty(t, f.ask("SELECT @tenant"))
	})
}
