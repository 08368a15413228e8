package pgxtx

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn/engine"
)

// This file keeps the cached statements of each tenant's schemas apart.

// choosesTables reports whether a setting can make a name mean another table. The
// role decides what "$user" is, and which schemas of the path the server passes over.
func choosesTables(s engine.Setting) bool {
	return strings.EqualFold(s.Name, "search_path") || strings.EqualFold(s.Name, "role")
}

// parserSettings change what constants and expressions mean. The server applies
// them once, as it prepares a statement.
var parserSettings = []string{
	"timezone", "timezone_abbreviations", "datestyle", "intervalstyle", "lc_monetary", "array_nulls", "transform_null_equals", "xmloption",
}

// schemaComment returns a comment that differs whenever settings give the same text
// another meaning, or "" if they leave that alone. Prepared statements and their
// types are cached by text, so it gives each tenant its own.
func schemaComment(settings []engine.Setting) string {
	key := make([]byte, 0, 128)
	for _, s := range settings {
		if choosesTables(s) || slices.ContainsFunc(parserSettings, func(name string) bool { return strings.EqualFold(s.Name, name) }) {
			key = append(append(append(append(key, s.Name...), 0), s.Value...), 0)
		}
	}
	if len(key) == 0 {
		return ""
	}
	sum := sha256.Sum256(key)
	return string(hex.AppendEncode(append(key[:0], "\n-- txbound "...), sum[:12]))
}

// inSchemas returns the text under which a statement is cached for this transaction's schemas.
func (c *conn) inSchemas(sql string, info sqlscan.Info) string {
	if c.schemas != "" && (info.Plain || strings.ContainsAny(sql, " \t\r\n")) && !c.isPreparedName(sql) {
		return sql + c.schemas
	}
	return sql
}

// isPreparedName reports whether pgx takes text, such as "insert user", for the name
// of some other statement. pgx has no method that tells.
func (c *conn) isPreparedName(text string) bool {
	if len(text) > maxName {
		return false
	}
	names := reflect.ValueOf(c.pgx).Elem().FieldByName("preparedStatements")
	if !names.IsValid() || names.Type() != reflect.TypeOf(c.prepared.bySQL) {
		return false
	}
	sd := names.MapIndex(reflect.ValueOf(text))
	return sd.IsValid() && sd.Elem().FieldByName("SQL").String() != text
}

// callInSchemas is inSchemas for a pgx call. A rewriter gets the text as it was
// written, since the comment would swallow whatever it appended.
func (c *conn) callInSchemas(sql string, info sqlscan.Info, args []any) (string, []any) {
	if c.schemas == "" {
		return sql, args
	}
	i := slices.IndexFunc(args, rewrites)
	if i < 0 {
		return c.inSchemas(sql, info), args
	}
	args = slices.Clone(args)
	args[i] = schemaRewriter{args[i].(pgx.QueryRewriter), c}
	return sql, args
}

// A schemaRewriter applies inSchemas to what the user's rewriter returns.
type schemaRewriter struct {
	inner pgx.QueryRewriter
	c     *conn
}

func (r schemaRewriter) RewriteQuery(ctx context.Context, conn *pgx.Conn, sql string, args []any) (string, []any, error) {
	sql, args, err := r.inner.RewriteQuery(ctx, conn, sql, args)
	if err != nil {
		return "", nil, err
	}
	info, err := r.c.dialect().Scan(sql)
	return r.c.inSchemas(sql, info), args, err
}
