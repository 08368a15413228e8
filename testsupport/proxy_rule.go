package testsupport

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Flight is what a client sent in one piece. Logging in, logging out and
// closing a MySQL prepared statement are not flights. Under TLS every piece is
// one, and has no SQL.
type Flight struct {
	// SQL has the text of each statement that the flight runs or prepares.
	SQL []string
}

// Match picks the flight on which a rule fires.
type Match func(Flight) bool

var (
	beginWords      = regexp.MustCompile(`(?i)^\s*BEGIN\b(\s+NOT\s+ATOMIC\b)?`)
	startWords      = regexp.MustCompile(`(?i)\bSTART\s+TRANSACTION\b`)
	autocommitWords = regexp.MustCompile(`(?i)\bautocommit\s*=\s*(0|OFF)\b`)
	commitWords     = regexp.MustCompile(`(?i)\bCOMMIT\b`)
	rollbackWords   = regexp.MustCompile(`(?i)\bROLLBACK\b(?:\s+(?:WORK|TRANSACTION)\b)?(\s+TO\b)?`)
)

// IsBegin matches a flight that starts a transaction, also by switching autocommit off.
func IsBegin(f Flight) bool {
	return slices.ContainsFunc(f.SQL, func(sql string) bool {
		return hasWithoutSuffix(beginWords, sql) || startWords.MatchString(sql) ||
			autocommitWords.MatchString(sql) && !commitWords.MatchString(sql) && !rollbackWords.MatchString(sql)
	})
}

// IsCommit matches a flight with the word COMMIT in it.
func IsCommit(f Flight) bool { return slices.ContainsFunc(f.SQL, commitWords.MatchString) }

// IsRollback matches a flight with a ROLLBACK that is not to a savepoint.
func IsRollback(f Flight) bool {
	return slices.ContainsFunc(f.SQL, func(sql string) bool { return hasWithoutSuffix(rollbackWords, sql) })
}

// hasWithoutSuffix reports whether words match somewhere without their optional group.
func hasWithoutSuffix(words *regexp.Regexp, sql string) bool {
	return slices.ContainsFunc(words.FindAllStringSubmatch(sql, -1), func(match []string) bool { return match[1] == "" })
}

// Contains matches a flight that runs or prepares SQL with text in it, in any letter case.
// Like [Activity.Running], it looks past the hint that gives a SELECT its limit.
func Contains(text string) Match {
	text = strings.ToLower(text)
	return func(f Flight) bool {
		return slices.ContainsFunc(f.SQL, func(sql string) bool { return contains(strings.ToLower(sql), text) })
	}
}

// Nth matches the nth flight that its rule sees; 1 is the next. It serves one rule.
func Nth(n int) Match {
	return func(Flight) bool {
		n--
		return n == 0
	}
}

// Action is what the proxy does to a flight.
type Action struct {
	fault   fault
	delay   time.Duration
	until   <-chan struct{}
	number  uint16
	message string
}

type fault int

const (
	noFault fault = iota
	dropRequest
	cutRequest
	holdRequest
	resetThenDeliver
	dropReply
	cutReply
	delayReply
	freezeLink
	freezeAll
	fail
)

var (
	// Pass forwards the flight, for a rule that only tells when it was sent.
	Pass = Action{}

	// DropRequest swallows the flight and all that follows it, so the client hears nothing.
	DropRequest = Action{fault: dropRequest}

	// CutRequest closes the connection without forwarding the flight.
	CutRequest = Action{fault: cutRequest}

	// DropReply forwards the flight and swallows all that the server sends from then on.
	DropReply = Action{fault: dropReply}

	// CutReply forwards the flight, and closes the connection in place of the reply.
	CutReply = Action{fault: cutReply}

	// Freeze freezes the connection, with the flight held up, until [Proxy.Thaw].
	Freeze = Action{fault: freezeLink}

	// FreezeAll calls [Proxy.FreezeAll], with the flight held up.
	FreezeAll = Action{fault: freezeAll}

	// Refuse turns down a cancel: a KILL with error 1095, as from another
	// account, and a PostgreSQL cancel request by resetting its connection.
	Refuse = Fail(1095, "You are not owner of thread")
)

// DelayReply forwards the flight and holds its reply for d.
func DelayReply(d time.Duration) Action { return Action{fault: delayReply, delay: d} }

// HoldRequest delivers the flight after d, even if the client has gone by then.
func HoldRequest(d time.Duration) Action { return Action{fault: holdRequest, delay: d} }

// HoldRequestUntil delivers the flight once release is closed, even if the client has gone by then.
func HoldRequestUntil(release <-chan struct{}) Action {
	return Action{fault: holdRequest, until: release}
}

// ResetThenDeliver resets the client's connection at once and delivers the flight after d.
func ResetThenDeliver(d time.Duration) Action { return Action{fault: resetThenDeliver, delay: d} }

// Fail answers a MySQL or MariaDB flight with this error instead of forwarding
// it, and the connection lives on. On PostgreSQL or under TLS it resets the connection.
func Fail(number uint16, message string) Action {
	return Action{fault: fail, number: number, message: message}
}

// Rule is a fault that waits for its flight. See [Proxy.On].
type Rule struct {
	proxy  *Proxy
	match  Match
	action Action
	fired  chan struct{}
}

// Fired returns a channel that is closed when the rule has met its flight, before
// the client can see any effect. The server may not have the flight yet.
func (r *Rule) Fired() <-chan struct{} { return r.fired }

// Await waits until the rule has fired, and fails the test after a minute.
func (r *Rule) Await(t testing.TB) {
	t.Helper()
	select {
	case <-r.fired:
	case <-time.After(patience):
		require.Fail(t, "the proxy saw no flight that matches the rule")
	}
}

// Remove withdraws the rule, and reports whether it had fired by then.
func (r *Rule) Remove() (fired bool) {
	r.proxy.mu.Lock()
	defer r.proxy.mu.Unlock()
	r.proxy.rules = slices.DeleteFunc(r.proxy.rules, func(other *Rule) bool { return other == r })
	select {
	case <-r.fired:
		return true
	default:
		return false
	}
}
