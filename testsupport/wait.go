package testsupport

import (
	"context"
	"time"
)

// patience bounds each wait of this package, so that a test fails rather than hangs.
const patience = time.Minute

// poll calls done until it reports true or an error.
func poll(ctx context.Context, interval time.Duration, done func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ctx.Err() == nil {
		if ok, err := done(ctx); ok || err != nil {
			return err
		}
		sleep(ctx, interval)
	}
	return ctx.Err()
}

func sleep(ctx context.Context, d time.Duration) {
	if d <= 0 {
		return
	}
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
