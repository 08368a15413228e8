package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func TestTimeoutIsCappedWithNoRestartAndNamesItsBlocker(t *testing.T) {
	s := openShop(t)
	path := filepath.Join(t.TempDir(), "caps.json")
	write := func(text string) { require.NoError(t, os.WriteFile(path, []byte(text), 0o600)) }
	write(`{"read order": "1h"}`)
	require.NoError(t, s.caps.follow(t.Context(), path))
	assert.Equal(t, readOrder, s.caps.adjust(t.Context(), readOrder), "a cap never lengthens")

	write(`{"place order": "1.5s"}`)
	self, err := os.FindProcess(os.Getpid())
	require.NoError(t, err)
	require.NoError(t, self.Signal(syscall.SIGHUP))
	require.Eventually(t, func() bool { return s.caps.adjust(t.Context(), placeOrder) != placeOrder }, time.Minute, time.Millisecond)
	for text, cause := range map[string]string{`{"place ordr": "1s"}`: "no unit is named", `{"place order": "1"}`: "needs a duration", `{`: "JSON"} {
		write(text)
		assert.ErrorContains(t, s.caps.load(path), cause)
	}

	require.NoError(t, s.db.RunInTx(asTenant(t.Context(), s.tenant), txn.Spec{Name: "stocktaking", Timeout: time.Minute}, func(ctx context.Context) error {
		_, err := s.db.Exec(ctx, lockStock)
		assert.Equal(t, http.StatusGatewayTimeout, s.post("/orders", "k", twoPens).status)
		return err
	}))
	report := s.report(placeOrder)
	assert.Equal(t, 1500*time.Millisecond, report.Budget)
	assert.ErrorContains(t, report.Err, "stocktaking")
}

func TestHealthCheckPassesBesideAFullPool(t *testing.T) {
	s := openShop(t)
	release := s.HoldLock(t, lockStock)
	var clients sync.WaitGroup
	for key := range poolSize {
		clients.Go(func() { assert.Equal(t, http.StatusCreated, s.post("/orders", fmt.Sprint(key), twoPens).status) })
	}
	require.Eventually(t, func() bool { return s.db.Pool().Stat().AcquiredConns() == poolSize }, time.Minute, time.Millisecond)
	assert.Equal(t, http.StatusOK, s.as("").get("/healthz").status)
	release()
	clients.Wait()

	s.proxy.Close()
	assert.Equal(t, http.StatusServiceUnavailable, s.get("/healthz").status)
}
