package pgxtx_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

type settingsKey struct{}

// with returns a context that asks for settings, given as names and values.
func (f *fixture) with(pairs ...string) context.Context {
	settings := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		settings[pairs[i]] = pairs[i+1]
	}
	return context.WithValue(f.t.Context(), settingsKey{}, settings)
}

// useSettings makes f take its settings from each context.
func (f *fixture) useSettings() {
	db, err := pgxtx.New(f.Pool(), txn.Config{Settings: func(ctx context.Context) (map[string]string, error) {
		return ctx.Value(settingsKey{}).(map[string]string), nil
	}})
	require.NoError(f.t, err)
	f.t.Cleanup(db.Close)
	f.DB = db
}

// withTenants runs a test on every route, and through PgBouncer with one session.
func withTenants(t *testing.T, test func(*testing.T, *fixture)) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		f.useSettings()
		test(t, f)
	})
	t.Run("PgBouncer", func(t *testing.T) {
		t.Parallel()
		f := open(t, route{kind: testsupport.Postgres18, mode: pgx.QueryExecModeCacheDescribe})
		f.DB = f.connect(f.server.PgBouncer(t, "default_pool_size = 1").DSN)
		f.useSettings()
		test(t, f)
	})
}

// everyWay reads one text in each kind of transaction.
func (f *fixture) everyWay(ctx context.Context, query string, args ...any) (got []string) {
	f.t.Helper()
	note := func(row pgx.Row) error {
		got = append(got, "")
		return row.Scan(&got[len(got)-1])
	}
	auto := f.Autocommit(time.Minute)
	read := func(ctx context.Context) error { return note(f.QueryRow(ctx, query, args...)) }
	var batch pgx.Batch
	batch.Queue(query, args...).QueryRow(note)
	require.NoError(f.t, errors.Join(
		note(auto.QueryRow(ctx, query, args...)),
		note(auto.SQL().QueryRowContext(ctx, query, args...)),
		auto.SendBatch(ctx, &batch).Close(),
		f.RunInTx(ctx, long, read),
		f.RunInTx(ctx, long, func(ctx context.Context) error { return f.RunInTx(ctx, step, read) }),
		f.RunInTx(ctx, long, func(ctx context.Context) error { // which must come before any snapshot
			return errors.Join(f.exec(ctx, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"), read(ctx))
		}),
	))
	return got
}

func allAre(t *testing.T, want string, got []string) {
	t.Helper()
	assert.Equal(t, []string{want, want, want, want, want, want}, got)
}

func TestRowLevelSecurityKeepsTenantsApart(t *testing.T) {
	withTenants(t, func(t *testing.T, f *fixture) {
		role := f.server.Name + "_app"
		f.server.Exec(t, fmt.Sprintf(`CREATE ROLE %[1]s; GRANT ALL ON t TO %[1]s; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
			CREATE POLICY own ON t USING (v = current_setting('app.tenant'))`, role))
		t.Cleanup(func() { f.server.Exec(t, "DROP OWNED BY "+role+"; DROP ROLE "+role) })

		tenants := []string{"acme", `o'; RESET ROLE; -- \ "日本" 😀` + "\n"}
		for i, tenant := range tenants {
			ctx := f.with("role", role, "app.tenant", tenant)
			require.NoError(t, f.RunInTx(ctx, long, func(ctx context.Context) error { return f.Queue(ctx, insert, i, tenant) }))
			err := f.RunInTx(ctx, long, func(ctx context.Context) error { return f.Queue(ctx, insert, 9, "another") })
			require.ErrorContains(t, err, `"`+insert+`": ERROR: new row violates row-level security`)
		}
		const query = "SELECT string_agg(v, '+' ORDER BY id) FROM t WHERE id < $1"
		for _, tenant := range append(tenants, tenants...) {
			allAre(t, tenant, f.everyWay(f.with("role", role, "app.tenant", tenant), query, 9))
		}
		allAre(t, tenants[0]+"+"+tenants[1], f.everyWay(f.with(), query, 9))

		// A role that the server refuses, in a savepoint whose failure is ignored.
		require.Error(t, f.RunInTx(f.with("role", "missing"), long, func(ctx context.Context) error {
			assert.Error(t, f.RunInTx(ctx, step, func(ctx context.Context) error { return f.exec(ctx, insert, 7, "x") }))
			return f.exec(ctx, insert, 8, "x")
		}))
		assert.Equal(t, 2, f.server.Int(t, "SELECT count(*) FROM t"))
	})
}

func TestEachTenantsSchemaHasItsOwnStatements(t *testing.T) {
	withTenants(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, `CREATE SCHEMA a; CREATE TABLE a.things (id int, v text); CREATE SCHEMA "B, b"; CREATE TABLE "B, b".things (id float4, v varchar)`)
		for round := 1; round <= 2; round++ {
			for path, tenant := range map[string]string{"A": "a", `missing , "B, b",public`: "b"} {
				ctx := f.with("search_path", path)
				require.NoError(t, f.RunInTx(ctx, long, func(ctx context.Context) error {
					_, err := f.CopyFrom(ctx, pgx.Identifier{"things"}, []string{"id", "v"}, pgx.CopyFromRows([][]any{{round, tenant}}))
					return errors.Join(err, f.Queue(ctx, "INSERT INTO things VALUES ($1, $2)", 10+round, tenant))
				}))
				allAre(t, tenant, f.everyWay(ctx, "SELECT v FROM things WHERE id = $1", round))
				allAre(t, tenant, f.everyWay(ctx, "SELECT v FROM things WHERE id = @id", pgx.NamedArgs{"id": round}))
			}
		}
		assert.Equal(t, 26, f.server.Int(t, "SELECT sum(id) FROM a.things"))
		assert.Equal(t, 26, f.server.Int(t, `SELECT sum(id)::int FROM "B, b".things`))
	})
}

func TestSettingsLeaveTheSnapshotToTheFirstQuery(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		f.useSettings()
		spec := txn.Spec{Timeout: time.Minute, Isolation: sql.LevelRepeatableRead}
		n, err := txn.Get(f.with("app.tenant", "a"), f, spec, func(ctx context.Context) (n int, err error) {
			require.NoError(t, f.exec(ctx, "LOCK TABLE t IN ACCESS SHARE MODE"))
			f.server.Exec(t, insert, 1, "late")
			err = f.QueryRow(ctx, "SELECT count(*) FROM t").Scan(&n)
			return n, err
		})
		require.NoError(t, err)
		assert.Equal(t, 1, n)
	})
}

func TestSettingsThatWouldUndoAGuaranteeAreRefusedByName(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	f.useSettings()
	for name, value := range map[string]string{
		"Statement_Timeout": "0", "transaction_read_only": "off", "transaction_timeout": "0", "client_min_messages": "error",
		"role": "none", "session_authorization": "x", "a b": "1", "app.": "1", "app.tenant": "a\x00b",
	} {
		_, err := f.Autocommit(time.Minute).Exec(f.with(name, value), insert, 1, "a")
		assert.ErrorIs(t, err, txn.ErrConfig)
		assert.ErrorContains(t, err, `"`+name+`"`)
	}
	_, err := f.Autocommit(time.Minute).Exec(f.with("app.tenant", "a"), "VACUUM t")
	assert.ErrorContains(t, err, "DB.Pool")
	assert.Empty(t, f.stored())
}
