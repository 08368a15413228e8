package torture

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// An ending shuts a DB down, and reports whether that went as the fault intends.
type ending func(*client) (struck bool)

func closeDB(c *client) bool {
	c.close()
	return true
}

// drain leaves time for every unit, so none may be canceled.
func (s *site) drain(c *client) bool {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := c.shutdown(ctx); err != nil {
		s.violate(badShutdown, "Shutdown had time enough, but returned %q", err)
	}
	return true
}

// hurry has struck once it had to cancel a unit.
func (s *site) hurry(c *client) bool {
	ctx, cancel := context.WithTimeout(context.Background(), lateness/5)
	defer cancel()
	c.canceling.Store(true)
	err := c.shutdown(ctx)
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		s.violate(badShutdown, "Shutdown returned %q, which is not its context's error", err)
	}
	return err != nil
}

// replaceDBs ends each route's DB while its workers go on using it, and then gives them another.
func (s *site) replaceDBs(end ending) {
	s.provoke.Store(new(plan.provokeStalls))
	defer s.provoke.Store(nil)
	for _, r := range s.routes {
		s.await("a shutdown that meets a unit on "+r.name, func() bool { return s.replaceDB(r, end) })
	}
}

func (s *site) replaceDB(r *route, end ending) (struck bool) {
	old := r.client
	s.awaitRule(r.proxy.On(testsupport.Contains("sleep("), testsupport.Pass))
	var met atomic.Bool
	go func() {
		met.Store(end(old))
		old.closed.Store(true)
	}()
	s.await("the DB of "+r.name+" to close", old.closed.Load)
	s.checkUnavailable(old, "the closed DB of "+r.name)
	s.await("the closed DB of "+r.name+" to leave no connection", func() bool { return r.proxy.Stats().Open == 0 })

	next, err := openClient(s.kind, r.adapter, r.proxy.DSN)
	require.NoError(s.t, err)
	r.replacing.Lock()
	defer r.replacing.Unlock()
	r.client = next
	return met.Load()
}

// canceledByShutdown reports whether one of errs blames a Shutdown that may indeed have canceled the unit.
func (t *teller) canceledByShutdown(errs ...error) bool {
	return t.canceling.Load() && slices.ContainsFunc(errs, func(err error) bool {
		return errors.Is(err, context.Canceled) && errors.Is(err, txn.ErrUnavailable)
	})
}
