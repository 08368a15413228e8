package main

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/testsupport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var tableRow = regexp.MustCompile(`(?m)^   (\S+) +(committed|rejected|timed out|canceled|failed) +(nothing|the update) +\d+ ms +(\d+ ms|never taken) +(kept|lost)$`)

func TestDemoShowsEachOutcomeBesideBeginFunc(t *testing.T) {
	var out strings.Builder
	require.NoError(t, show(t.Context(), testsupport.Postgres(t), &out))
	t.Log(out.String())

	var rows, held []string
	for _, cell := range tableRow.FindAllStringSubmatch(out.String(), -1) {
		rows = append(rows, strings.Join([]string{cell[1], cell[2], cell[3], cell[5]}, ", "))
		held = append(held, strings.Replace(cell[4], " ms", "ms", 1))
	}
	require.Equal(t, []string{
		"txbound, committed, the update, kept", "pgx.BeginFunc, committed, the update, kept",
		"txbound, timed out, nothing, kept", "pgx.BeginFunc, timed out, nothing, lost",
		"txbound, canceled, nothing, kept", "pgx.BeginFunc, canceled, nothing, lost",
		"txbound, timed out, nothing, kept", "pgx.BeginFunc, timed out, nothing, lost",
		"txbound, rejected, nothing, kept", "pgx.BeginFunc, timed out, nothing, lost",
	}, rows)

	const stuck, rejected = 6, 8
	ours, err := time.ParseDuration(held[stuck])
	require.NoError(t, err)
	theirs, err := time.ParseDuration(held[stuck+1])
	require.NoError(t, err)
	assert.Less(t, ours, stall, "txbound frees the lock while the callback is stuck")
	assert.GreaterOrEqual(t, theirs, stall)
	assert.Equal(t, "never taken", held[rejected])

	last := regexp.MustCompile(`holds the row, in (session \d+)\.\n +txbound says: (.*)\n$`).FindStringSubmatch(out.String())
	require.NotNil(t, last)
	assert.Contains(t, last[2], "held by "+last[1]+`, unit "close the month"`)
}
