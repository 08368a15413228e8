package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/txbound/txbound/txn"
)

// timeoutCaps shortens timeouts during an incident, with no deploy, from a file
// such as {"place order": "500ms"}. It never lengthens one, so the ladder still holds.
type timeoutCaps struct {
	byName atomic.Pointer[map[string]time.Duration]
}

func (c *timeoutCaps) adjust(_ context.Context, spec txn.Spec) txn.Spec {
	if caps := c.byName.Load(); caps != nil && (*caps)[spec.Name] > 0 {
		spec.Timeout = min(spec.Timeout, (*caps)[spec.Name])
	}
	return spec
}

// follow loads the file now, and again at each SIGHUP until ctx ends.
func (c *timeoutCaps) follow(ctx context.Context, path string) error {
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	context.AfterFunc(ctx, func() { signal.Stop(reload); close(reload) })
	go func() {
		for range reload {
			if err := c.load(path); err != nil {
				slog.Error("the timeout caps stay as they were", "error", err)
			}
		}
	}()
	return c.load(path)
}

func (c *timeoutCaps) load(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var written map[string]string
	if err := json.Unmarshal(text, &written); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	caps := map[string]time.Duration{}
	for name, value := range written {
		if !slices.ContainsFunc(slices.Concat(requestUnits(), backgroundUnits()), func(s txn.Spec) bool { return s.Name == name }) {
			return fmt.Errorf("%s: no unit is named %q", path, name)
		}
		if caps[name], err = time.ParseDuration(value); err != nil || caps[name] < leastUseful {
			return fmt.Errorf("%s: %q needs a duration of at least %v, not %q", path, name, leastUseful, value)
		}
	}
	c.byName.Store(&caps)
	return nil
}
