package testsupport

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// preciseTimer sleeps to within tens of microseconds without holding a thread.
// Go's own timers round up to a millisecond in an idle process, but a timerfd
// wakes the network poller on time. The zero value is ready.
type preciseTimer struct {
	fd   int
	file *os.File
}

func (t *preciseTimer) sleepUntil(ctx context.Context, due time.Time) {
	// The bulk of a long sleep is on a timer that ctx can interrupt.
	const margin = 5 * time.Millisecond
	sleep(ctx, time.Until(due)-margin)
	if left := time.Until(due); left > 0 && ctx.Err() == nil && !t.wait(left) {
		sleep(ctx, time.Until(due))
	}
}

func (t *preciseTimer) wait(d time.Duration) bool {
	if t.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return false
		}
		t.fd, t.file = fd, os.NewFile(uintptr(fd), "timerfd")
	}
	if unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil) != nil {
		return false
	}
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	return err == nil
}

func (t *preciseTimer) close() {
	if t.file != nil {
		_ = t.file.Close()
	}
}
