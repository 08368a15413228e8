package sqlscan_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/internal/sqlscan"
)

func TestAssignedVariables(t *testing.T) {
	d := sqlscan.Dialect{MySQL: true, Version: 80400, BackslashEscapes: true}
	for sql, want := range map[string]string{
		"SELECT 'a@b', @read, @@sql_mode -- @c := 1": "",
		"INSERT INTO t VALUES (@read, @again)":       "",
		"UPDATE t SET n = (@N /* why */ := n + @m)":  "n",
		"SELECT 1, 2 into @a, @`b` FROM t WHERE @c":  "a b",
		"SELECT 1e0INTO@a":                           "a",
		"SET @a = 1, @'b' = 2":                       "a b",
		"CALL p(@out)":                               "out",
		"SELECT 1 /*!50000 , @a := 1 */":             "a",
		"SELECT @a.b.c, @d. , @e := 1":               "e",
		"SELECT @a.b := 1":                           "unreadable",
		"SELECT 1 INTO @a.b":                         "unreadable",
		"SET @a.b = 1":                               "unreadable",
		"SET @`a b` = 1":                             "unreadable",
	} {
		info, err := d.Scan(sql)
		require.NoError(t, err)
		names, ok := d.AssignedVariables(sql, info)
		if !ok {
			names = []string{"unreadable"}
		}
		assert.Equal(t, want, strings.Join(names, " "), sql)
	}
}

func TestMentions(t *testing.T) {
	for sql, want := range map[string]bool{"Get_Lock": true, "_a_ DO get_lock('a', 0)": true, "et_lock": false, "get_loc": false, "": false} {
		assert.Equal(t, want, sqlscan.Mentions(sql, "get_lock"), sql)
	}
}
