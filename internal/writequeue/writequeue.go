// Package writequeue has what the adapters' queues of writes share.
package writequeue

import (
	"errors"
	"fmt"
)

// A queue is sent at once when it reaches either of these.
const (
	MaxWrites = 1000
	MaxBytes  = 1 << 20
)

type writeError struct {
	sql string
	err error
}

func (e *writeError) Error() string { return fmt.Sprintf("queued write %.500q: %v", e.sql, e.err) }
func (e *writeError) Unwrap() error { return e.err }

// Failed names a queued write in err, unless err already names an earlier one.
func Failed(sql string, err error) error {
	if errors.As(err, new(*writeError)) {
		return err
	}
	return &writeError{sql, err}
}
