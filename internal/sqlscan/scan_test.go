package sqlscan_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/internal/sqlscan"
)

// message is the form of every error: keywords, the reason, the remedy.
var message = regexp.MustCompile(`^([A-Z ]+|SET autocommit) (would|can|is not) [a-z ,']+: (return nil from the callback|run DDL)[a-z ,]+$`)

func TestRefusalsNameTheKeywordsAndTheRemedy(t *testing.T) {
	for _, c := range slices.Concat(enders, unsent) {
		for i, d := range dialects {
			if !c.on.has(i) {
				continue
			}
			_, err := d.Scan(c.sql)
			if assert.Error(t, err, "%q in %+v", c.sql, d) {
				parts := message.FindStringSubmatch(err.Error())
				require.NotNil(t, parts, err)
				assert.Equal(t, c.keywords, parts[1], "%q in %+v", c.sql, d)
			}
		}
	}
}

func TestAcceptedTextIsDescribedWithoutAllocating(t *testing.T) {
	for _, c := range slices.Concat(lookAlikes, doubtful) {
		for i, d := range dialects {
			if !c.on.has(i) {
				continue
			}
			info, err := d.Scan(c.sql)
			if assert.NoError(t, err, "%q in %+v", c.sql, d) {
				want := c.info
				if !d.MySQL { // these have tests of their own
					want.Residue, want.Access = info.Residue, info.Access
				}
				want.HidesErrors = d.MariaDB && regexp.MustCompile(`(^|; |BEGIN )DO `).MatchString(c.sql)
				assert.Equal(t, want, info, "%q in %+v", c.sql, d)
				assert.Zero(t, testing.AllocsPerRun(20, func() { _, _ = d.Scan(c.sql) }), c.sql)
			}
		}
	}
}

func TestAVersionedCommentIsOpaqueWhenTheVersionIsUnknown(t *testing.T) {
	d := sqlscan.Dialect{MySQL: true}
	info, err := d.Scan("/*!80000 SELECT */ 1")
	require.NoError(t, err)
	assert.Equal(t, opaque, info)
	_, err = d.Scan("/*!80000 COMMIT */")
	assert.Error(t, err)
}

// At this size a linear scan takes milliseconds and a quadratic one, under -race, minutes.
func TestLongTextTakesLinearTime(t *testing.T) {
	for _, piece := range []string{
		"';',", "--\r", "/*", "/*!99999", "$a", "$1", "1", "E''\n", "'' ", "(", "DO 1;", "@a=1,",
		"STATEMENT a=1 FOR SET ", ";BEGIN NOT ATOMIC BEGIN x", "CREATE FUNCTION f() BEGIN ATOMIC ",
	} {
		sql := "SET " + strings.Repeat(piece, 1<<17/len(piece)) + "; x"
		for _, d := range []sqlscan.Dialect{dialects[0], dialects[5]} {
			start := time.Now()
			_, _ = d.Scan(sql)
			assert.Less(t, time.Since(start), 5*time.Second, "%q in %+v", piece, d)
		}
	}
}

func FuzzScan(f *testing.F) {
	for i := range dialects {
		for _, c := range slices.Concat(enders, unsent) {
			if c.on&-c.on == 1<<i {
				f.Add(c.sql, uint8(i))
			}
		}
		for _, c := range slices.Concat(lookAlikes, doubtful) {
			if c.on&-c.on == 1<<i {
				f.Add(c.sql, uint8(i))
			}
		}
	}
	f.Fuzz(func(t *testing.T, sql string, dialect uint8) {
		d := dialects[int(dialect)%len(dialects)]
		sql = strings.TrimLeft(sql, "\ufeff")
		info, err := d.Scan(sql)
		if err != nil {
			require.Regexp(t, message, err.Error())
			require.Zero(t, info)
		}
		require.False(t, info.Plain && (info.Call || info.Opaque || info.Session), "%+v", info)
		require.False(t, !d.MySQL && (info.Opaque || info.Session), "%+v", info)

		padded, paddedErr := d.Scan("/* ; ' */ -- ;\n" + sql + " ")
		require.Equal(t, err, paddedErr, "comments and spacing change nothing")
		require.Equal(t, info, padded, "comments and spacing change nothing")

		_, secondErr := d.Scan("SELECT ';';" + sql)
		require.Equal(t, err, secondErr, "a statement is judged wherever it stands")

		literal := "SELECT '" + strings.ReplaceAll(sql, "'", "''") + "'"
		if d.BackslashEscapes {
			literal = strings.ReplaceAll(literal, `\`, `\\`)
		}
		info, err = d.Scan(literal)
		require.NoError(t, err, "a string hides anything")
		require.Equal(t, plain, info)
		_, err = d.Scan(literal + "; COMMIT")
		require.Error(t, err, "a string hides only itself")
	})
}

func BenchmarkScan(b *testing.B) {
	const query = "SELECT id, sku, quantity, updated_at FROM stock WHERE sku = 'a-1' AND quantity > 0 FOR UPDATE"
	rows := func(row string) string { return "INSERT INTO t VALUES " + strings.Repeat(row+", ", 30_000) + row }
	for _, c := range []struct{ name, sql string }{
		{"query", query},
		{"sqlc", "-- name: LockStock :one\n" + query + ";\n"},
		{"two statements", query + "; " + query},
		{"1MB", rows("(1234, 'some text, and some more')")},
		{"1MB with semicolons", rows("(1234, 'some text; and some more')")},
	} {
		for _, engine := range []struct {
			name string
			sqlscan.Dialect
		}{{"postgres", dialects[0]}, {"mysql", dialects[2]}} {
			b.Run(c.name+"/"+engine.name, func(b *testing.B) {
				b.ReportAllocs()
				b.SetBytes(int64(len(c.sql)))
				for b.Loop() {
					if _, err := engine.Scan(c.sql); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
