// Package txn runs database transactions that end when their time does.
//
// A unit is one transaction with a deadline. When the deadline passes or the
// caller leaves, the running statement is stopped on the server, everything is
// rolled back, and the caller is told the true outcome:
//
//   - nil: the unit committed.
//   - [ErrCommitUnknown]: COMMIT was sent and nothing settled it. See [Once].
//   - [ErrPartialCommit]: a statement committed behind the unit's back.
//   - any other error: nothing was committed.
//
// Applications get a [Runner] from an adapter (packages pgxtx and mysqlx) and
// describe each unit with a [Spec]. The unit travels in the callback's context,
// where the adapter's query methods find it.
package txn
