//go:build !linux

package testsupport

import (
	"context"
	"time"
)

// preciseTimer is Go's own timer: only on Linux does that round up to a millisecond.
type preciseTimer struct{}

func (*preciseTimer) sleepUntil(ctx context.Context, due time.Time) { sleep(ctx, time.Until(due)) }

func (*preciseTimer) close() {}
