package conformance

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Most cases only wait, so far more of them can run at once than go test's
// -parallel allows, as long as the machine keeps up.
const (
	fewestAtOnce = 4
	mostAtOnce   = 32
	startEvery   = 15 * time.Millisecond
	tolerableLag = 5 * time.Millisecond
)

// A gate starts cases one by one, and holds them back while goroutines are
// slow to get a core. A busy machine then makes the suite take longer, rather
// than spend the cases' budgets.
type gate struct {
	turn    sync.Mutex
	running atomic.Int32
}

func (g *gate) enter() {
	g.turn.Lock()
	defer g.turn.Unlock()
	for calm := 0; calm < 2 && g.running.Load() >= fewestAtOnce; {
		start := time.Now()
		time.Sleep(startEvery / 2)
		runtime.Gosched()
		if calm++; time.Since(start) > startEvery/2+tolerableLag || g.running.Load() >= mostAtOnce {
			calm = 0
		}
	}
	g.running.Add(1)
}

func (g *gate) leave() { g.running.Add(-1) }
