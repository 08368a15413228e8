// Package httpbudget carries a deadline across HTTP calls.
//
// A client's [Transport] writes the time that its context has left, less a
// margin, in the X-Request-Budget-Ms header. A server's [Middleware] makes that
// the deadline of the request's context, so that work stops once nobody is
// waiting for it. The header holds a duration, not an instant, so the two
// clocks need not agree.
package httpbudget

import (
	"math"
	"strings"
	"time"
)

// Header is the request header that holds the budget: the whole number of
// milliseconds in which the caller needs an answer.
const Header = "X-Request-Budget-Ms"

// unlimited is the budget of a request with no header.
const unlimited = time.Duration(math.MaxInt64)

// parse returns the smallest budget on a header's lines, or false if any is
// malformed. A proxy may join lines with commas, so both forms mean the same.
func parse(lines []string) (time.Duration, bool) {
	smallest := unlimited
	for _, line := range lines {
		for value := range strings.SplitSeq(line, ",") {
			d, ok := parseMilliseconds(strings.Trim(value, " \t"))
			if !ok {
				return 0, false
			}
			smallest = min(smallest, d)
		}
	}
	return smallest, true
}

// parseMilliseconds reads a decimal integer of any length. A negative one is a
// caller's honest subtraction, so it means no time left rather than a mistake.
func parseMilliseconds(value string) (time.Duration, bool) {
	const most = unlimited / time.Millisecond
	digits, negative := strings.CutPrefix(value, "-")
	var n time.Duration
	for _, c := range digits {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = min(n*10+time.Duration(c-'0'), most)
	}
	if negative {
		n = 0
	}
	return n * time.Millisecond, digits != ""
}
