package pgxtx

import (
	"go/ast"
	"go/parser"
	"go/token"
	"reflect"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn/engine"
)

func TestMethodThatPgxAddsFindsFailedResults(t *testing.T) {
	db := &DB{engine: new(engine.Engine)}
	found, _ := db.Query(t.Context(), "")
	require.ErrorContains(t, found.(*rows).Rows.Err(), "later txbound")
	require.ErrorContains(t, db.SendBatch(t.Context(), nil).(*batch).BatchResults.Close(), "later txbound")
}

// After an upgrade of pgx, this names the methods that still need writing.
func TestNoMethodOfPgxIsLeftToFail(t *testing.T) {
	for file, methods := range map[string]reflect.Type{"rows.go": reflect.TypeFor[pgx.Rows](), "batch.go": reflect.TypeFor[pgx.BatchResults]()} {
		source, err := parser.ParseFile(token.NewFileSet(), file, nil, 0)
		require.NoError(t, err)
		var written []string
		for _, decl := range source.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && f.Recv != nil {
				written = append(written, f.Name.Name)
			}
		}
		for method := range methods.Methods() {
			assert.Contains(t, written, method.Name, file)
		}
	}
}
