package sqlscan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/txbound/txbound/internal/sqlscan"
)

var shapes = sqlscan.Dialect{MySQL: true, Version: 80400, BackslashEscapes: true}

func TestClosed(t *testing.T) {
	for sql, want := range map[string]string{
		"DO ?, '?', `?` /* ? */ -- ?": "1 DO ?, '?', `?` /* ? */ -- ?",
		`DO '\'', '''', ?;; `:         `1 DO '\'', '''', ?`,
		"DO 1 /* a */;":               "0 DO 1 /* a */",
		"DO 1; DO 2":                  "", "; DO 1": "", "": "",
		"DO 'a''": "", `DO 'a\'`: "", "DO '": "", "DO `a": "",
		"DO 1 /* a": "", "DO 1 /*/": "", "DO /*! ? */": "", "DO 1 # \x00": "", "DO 1 --\xa0'": "",
	} {
		got := ""
		if body, n, ok := shapes.Closed(sql); ok {
			got = fmt.Sprint(n, " ", body)
		}
		assert.Equal(t, want, got, sql)
	}
}

func TestAfterSelect(t *testing.T) {
	for _, marked := range []string{
		"/* SELECT */ select| 1", "((SELECT| 1)) UNION SELECT 2", "WITH a (n) AS (SELECT (1)), b AS (SELECT 2) (SELECT| 3)",
		"|WITH a AS (SELECT 1) UPDATE t SET n = (SELECT 1)", "|INSERT INTO t SELECT 1", "|/*! SELECT */ 1", "|WITH",
	} {
		assert.Equal(t, strings.Index(marked, "|"), shapes.AfterSelect(strings.Replace(marked, "|", "", 1)), marked)
	}
}

func TestLocksRows(t *testing.T) {
	for sql, want := range map[string]bool{
		"SELECT 1 for /* */ update": true, "SELECT 1 FOR SHARE": true, "SELECT 1 LOCK IN SHARE MODE": true,
		"SELECT updated_at, share, 'FOR UPDATE' FROM t WHERE id IN (1)": false,
	} {
		assert.Equal(t, want, shapes.LocksRows(sql), sql)
	}
}
