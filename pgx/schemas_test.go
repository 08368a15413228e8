package pgxtx_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A rewriter is a pgx.QueryRewriter that leaves the arguments alone.
type rewriter func(sql string) string

func (r rewriter) RewriteQuery(_ context.Context, _ *pgx.Conn, sql string, args []any) (string, []any, error) {
	return r(sql), args, nil
}

func TestWhatARewriterAppendsToATenantsQueryIsRun(t *testing.T) {
	withTenants(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
		ctx, onlyFirst := f.with("search_path", "public"), rewriter(func(sql string) string { return sql + " WHERE id = 1" })
		allAre(t, "a", f.everyWay(ctx, "SELECT string_agg(v, '') FROM t", onlyFirst))
		_, err := f.Autocommit(time.Minute).Exec(ctx, "DELETE FROM t", onlyFirst)
		require.NoError(t, err)
		assert.Equal(t, "2=b 3=c", f.stored())
	})
}

const twoSchemas = `CREATE SCHEMA a; CREATE TABLE a.things (v text); INSERT INTO a.things VALUES ('a');
CREATE SCHEMA b; CREATE TABLE b.things (v varchar); INSERT INTO b.things VALUES ('b')`

func TestWhatARewriterWritesIsCachedForEachTenant(t *testing.T) {
	withTenants(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, twoSchemas)
		for _, tenant := range []string{"a", "b"} {
			allAre(t, tenant, f.everyWay(f.with("search_path", tenant), "", rewriter(func(string) string { return "SELECT v FROM things" })))
		}
	})
}

func TestRolesThatShareASearchPathHaveTheirOwnStatements(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		f.useSettings()
		f.server.Exec(t, twoSchemas)
		for _, tenant := range []string{"a", "b"} { // the server passes over a schema that the role may not use
			role := f.server.Name + tenant
			f.server.Exec(t, fmt.Sprintf("CREATE ROLE %[1]s; GRANT USAGE ON SCHEMA %[2]s TO %[1]s; GRANT ALL ON %[2]s.things TO %[1]s", role, tenant))
			t.Cleanup(func() { f.server.Exec(t, "DROP OWNED BY "+role+"; DROP ROLE "+role) })
			allAre(t, tenant, f.everyWay(f.with("search_path", "a, b", "role", role), "SELECT v FROM things"))
		}
	})
}

func TestATenantCanRunAPreparedStatementWhoseNameLooksLikeSQL(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		f.useSettings()
		ctx := f.with("search_path", "public")
		require.NoError(t, pgx.BeginFunc(ctx, f.Autocommit(time.Minute), func(tx pgx.Tx) (err error) {
			for id, name := range []string{"insert", "insert-thing", "insert a thing"} {
				_, prepareErr := tx.Prepare(ctx, name, insert)
				_, execErr := tx.Exec(ctx, name, id, "a")
				err = errors.Join(err, prepareErr, execErr)
			}
			return err
		}))
		assert.Equal(t, "0=a 1=a 2=a", f.stored())
	})
}

// The server reads a constant once, when it prepares the statement.
func TestConstantsAreReadUnderEachTenantsSettings(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		f.useSettings()
		const query = "SELECT to_char('01/02/2030 12:00'::timestamptz AT TIME ZONE 'UTC', 'Mon DD HH24')"
		allAre(t, "Jan 02 12", f.everyWay(f.with("TimeZone", "UTC"), query))
		allAre(t, "Jan 02 03", f.everyWay(f.with("TimeZone", "Asia/Tokyo"), query))
		allAre(t, "Feb 01 03", f.everyWay(f.with("TimeZone", "Asia/Tokyo", "DateStyle", "ISO, DMY"), query))
	})
}

func TestACursorHasEachTenantsTypes(t *testing.T) {
	withTenants(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE SCHEMA a; CREATE TABLE a.sums AS SELECT 7::int8 n; CREATE SCHEMA b; CREATE TABLE b.sums AS SELECT 7::float8 n")
		for _, tenant := range []string{"a", "b"} {
			var n int64
			require.NoError(t, f.RunInTx(f.with("search_path", tenant), long, func(ctx context.Context) error {
				return errors.Join(f.exec(ctx, "DECLARE c CURSOR FOR TABLE sums"), f.QueryRow(ctx, "FETCH c").Scan(&n))
			}))
			assert.EqualValues(t, 7, n, tenant)
		}
	})
}
