package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A Setting is one of the values that txn.Config.Settings gave. Neither part is
// ever to be read as SQL.
type Setting struct{ Name, Value string }

// WithoutSettings returns an engine that does not ask txn.Config.Settings, for
// work that reads and writes nobody's data.
func (e *Engine) WithoutSettings() *Engine {
	bare := *e
	bare.cfg.Settings = nil
	return &bare
}

// settings asks for those of a transaction, and puts them in order of name.
func (e *Engine) settings(ctx context.Context) ([]Setting, error) {
	if e.cfg.Settings == nil {
		return nil, nil
	}
	values, err := e.cfg.Settings(ctx)
	if err != nil {
		return nil, fmt.Errorf("Config.Settings: %w", err)
	}
	list := make([]Setting, 0, len(values))
	for name, value := range values {
		if name == "" || strings.ContainsRune(name, 0) {
			return nil, fmt.Errorf("Config.Settings gave the name %q", name)
		}
		list = append(list, Setting{name, value})
	}
	slices.SortFunc(list, func(a, b Setting) int { return cmp.Compare(a.Name, b.Name) })
	return list, nil
}

// checkSettings refuses work in u whose context asks for other settings than the
// transaction has: it would run as the wrong tenant.
func (u *Unit) checkSettings(ctx context.Context) error {
	a := u.attempt
	if ctx == context.Context(u.context()) {
		return nil
	}
	wanted, err := a.call.engine.settings(ctx)
	if err == nil && !slices.Equal(wanted, a.settings) {
		err = errors.New("Config.Settings gives other values for this context than for the transaction; use txn.Detach for a transaction of its own")
	}
	return err
}
