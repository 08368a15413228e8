package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestExportIsAcceptedOnceAndWrittenInShortUnits(t *testing.T) {
	s := openShop(t)
	const orders = 2*ordersPerPart + 1
	s.Exec(t, "INSERT INTO orders (tenant, sku, quantity) SELECT 'acme', 'pen', 1 FROM generate_series(1, $1)", orders)

	// The job is inserted by the time that COMMIT is lost, and must go with the export.
	s.proxy.On(testsupport.IsCommit, testsupport.CutRequest)
	assert.Equal(t, http.StatusServiceUnavailable, s.post("/exports", "k", "").status)
	assert.Equal(t, 1, s.Int(t, "SELECT count(*) FROM river_job_id_seq WHERE is_called"))
	assert.Zero(t, s.Int(t, "SELECT count(*) FROM river_job"))

	release := s.HoldLock(t, "LOCK export_parts")
	accepted := s.post("/exports", "k", "")
	require.Equal(t, http.StatusAccepted, accepted.status, accepted.body)
	url := accepted.header.Get("Location")
	repeat := s.post("/exports", "k", "")
	assert.Equal(t, url, repeat.header.Get("Location"))
	assert.Equal(t, "true", repeat.header.Get(replayHeader))
	assert.Equal(t, 1, s.Int(t, "SELECT count(*) FROM river_job"))
	assert.Contains(t, s.get(url).body, `"pending"`)
	release()

	for range 4 { // three parts and the end
		require.Equal(t, txn.Committed, s.outcome(exportPart))
	}
	var status exportStatus
	require.NoError(t, json.Unmarshal([]byte(s.get(url).body), &status))
	assert.Equal(t, "done", status.State)
	var got, want strings.Builder
	for _, part := range status.Parts {
		got.WriteString(s.get(part).body)
	}
	for id := range orders {
		fmt.Fprintf(&want, "%d,pen,1,placed\n", id+1)
	}
	assert.Equal(t, want.String(), got.String())

	// An export whose last attempt fails says so.
	s.Exec(t, `ALTER TABLE export_parts ADD CHECK (false) NOT VALID;
		CREATE FUNCTION last_attempt() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.max_attempts = 1; RETURN NEW; END';
		CREATE TRIGGER last_attempt BEFORE INSERT ON river_job FOR EACH ROW EXECUTE FUNCTION last_attempt()`)
	url = s.post("/exports", "other", "").header.Get("Location")
	require.Equal(t, txn.Committed, s.outcome(failExport))
	assert.Contains(t, s.get(url).body, `"failed"`)
}
