package conformance

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func recordCases() []testCase {
	return []testCase{{name: "OnceRecordsKeepTheirFormat", run: recordsKeepTheirFormat}}
}

// Records outlive a deploy, and two releases share the table during one, so these
// bytes must not change. A reader that knows nothing of requests takes the first
// JSON value and stops, which is why the hash comes after the result.
func recordsKeepTheirFormat(t *testing.T, f *fixture) {
	const (
		result     = `{"a":"x\ny"}`
		hashOfBody = "230d8358dc8e8890b4c58deeb62912ee2f20357ae92a5cc861b98e68fe31acb5"
		scopedName = "pay#f7c0260293002e9e3d69a5eee6f794a49b01e584e851bb455aa8e744545a783c"
	)
	db, spec := f.openKeyed(setup{}), txn.Spec{Name: "pay", Timeout: long}
	value, body := map[string]string{"a": "x\ny"}, txn.Request([]byte("body"))
	for key, c := range map[string]struct {
		option       txn.OnceOption
		name, stored string
	}{
		"plain":   {nil, "pay", result},
		"request": {body, "pay", result + "\n\"" + hashOfBody + `"`},
		"scope":   {txn.Scope("acme"), scopedName, result},
	} {
		_, err := txn.Once(t.Context(), db, spec, key, func(context.Context) (map[string]string, error) { return value, nil }, c.option)
		require.NoError(t, err)
		record := " FROM txbound_keys WHERE idempotency_key = '" + key + "'"
		assert.Equal(t, []string{c.name}, column[string](f, "SELECT name"+record))
		assert.Equal(t, []string{c.stored}, column[string](f, "SELECT result"+record))

		for _, repeat := range []txn.OnceOption{nil, body} {
			got, err := txn.Once(t.Context(), db, spec, key, func(context.Context) (map[string]string, error) { return nil, errSoldOut }, c.option, repeat)
			require.NoError(t, err, key)
			assert.Equal(t, value, got, key)
		}
	}
}
