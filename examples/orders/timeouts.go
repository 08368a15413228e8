package main

import (
	"errors"
	"time"

	"github.com/txbound/txbound/budget"
	"github.com/txbound/txbound/txn"
)

const (
	balancerTimeout = 30 * time.Second // set in the load balancer, and repeated here to be checked
	handlerTimeout  = 10 * time.Second
	jobTimeout      = 10 * time.Minute

	// A client may send a budget shorter than a unit's Timeout. The unit then
	// shrinks to fit, but does not start with less than this.
	leastUseful = 50 * time.Millisecond
)

// Units that run in requests.
var (
	placeOrder  = txn.Spec{Name: "place order", Timeout: 5 * time.Second, MinTimeout: leastUseful, Attempts: 3}
	cancelOrder = txn.Spec{Name: "cancel order", Timeout: 5 * time.Second, MinTimeout: leastUseful, Attempts: 3}
	startExport = txn.Spec{Name: "start export", Timeout: 5 * time.Second, MinTimeout: leastUseful}
	readOrder   = txn.Spec{Name: "read order", Timeout: 2 * time.Second, MinTimeout: leastUseful, ReadOnly: true}
	readExport  = txn.Spec{Name: "read export", Timeout: 2 * time.Second, MinTimeout: leastUseful, ReadOnly: true}
)

// Units that run in the background.
var (
	exportPart = txn.Spec{Name: "export part", Timeout: 5 * time.Second, MaxConns: 1} // leaves the pool to requests
	failExport = txn.Spec{Name: "fail export", Timeout: 5 * time.Second}
	pruneKeys  = txn.Spec{Name: "prune keys", Timeout: 5 * time.Second}
	relayEvent = txn.Spec{Name: "relay event", Timeout: 5 * time.Second}
)

func requestUnits() []txn.Spec {
	return []txn.Spec{placeOrder, cancelOrder, startExport, readOrder, readExport}
}

func backgroundUnits() []txn.Spec { return []txn.Spec{exportPart, failExport, pruneKeys, relayEvent} }

// checkTimeouts stops the service at start-up if a layer could outlast its caller.
func checkTimeouts() error {
	// COMMIT may run a second, Config.Grace, past a unit's deadline. The margin
	// leaves time for that and for the reply.
	handler := budget.Rung{Name: "handler", Timeout: handlerTimeout, Margin: 2 * time.Second}
	errs := []error{budget.Ladder(budget.Rung{Name: "load balancer", Timeout: balancerTimeout}, handler)}
	under := func(caller budget.Rung, specs ...txn.Spec) {
		for _, spec := range specs {
			errs = append(errs, budget.Ladder(caller, budget.Rung{Name: spec.Name, Timeout: spec.Timeout}))
		}
	}
	under(handler, requestUnits()...)
	under(budget.Rung{Name: "job", Timeout: jobTimeout}, backgroundUnits()...)
	return errors.Join(errs...)
}
