// Package engine runs units for database adapters. Applications do not import it.
//
// The engine makes every decision: when to stop, retry, commit or roll back, and
// what to tell the caller. An adapter only translates. It implements [Pool] and
// [Conn], and calls [Engine.Do] from each of its query methods.
//
// Each of these types lives inside the one before it:
//
//	call       one outermost RunInTx: a deadline and a report (call.go)
//	attempt    one transaction on one connection (attempt.go)
//	frame      work that rolls back together: the transaction, or a savepoint (frame.go)
//	Unit       one callback, outermost or nested (unit.go, nest.go)
//	Statement  one use of the connection (statement.go)
//
// After those, read end.go for what happens when a callback returns, and stop.go
// and rollback.go for what happens when time runs out first.
package engine
