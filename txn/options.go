package txn

import (
	"crypto/sha256"
	"fmt"
)

// A OnceOption changes how [Once] treats its key.
type OnceOption func(*onceOptions)

type onceOptions struct {
	scope    *string
	request  []byte // the line that follows the result in its record
	noWait   bool
	replayed *bool
}

func applyOptions(options []OnceOption) (o onceOptions) {
	for _, apply := range options {
		if apply != nil {
			apply(&o)
		}
	}
	if o.replayed == nil {
		o.replayed = new(bool)
	}
	return o
}

// Scope keeps the keys of one tenant apart from those of every other, and from
// keys with no scope. An empty scope is [ErrBadKey].
func Scope(tenant string) OnceOption { return func(o *onceOptions) { o.scope = &tenant } }

// Request makes a repeat with other content fail with [ErrKeyReused]. Only a
// SHA-256 hash of content is stored. A record that was stored without one matches
// any content.
func Request(content []byte) OnceOption {
	line := fmt.Appendf(nil, "\n\"%x\"", sha256.Sum256(content))
	return func(o *onceOptions) { o.request = line }
}

// NoWait makes a repeat fail at once with [ErrKeyBusy] while the first call runs.
func NoWait() OnceOption { return func(o *onceOptions) { o.noWait = true } }

// Replayed has Once set *was to whether it returned another call's result.
func Replayed(was *bool) OnceOption { return func(o *onceOptions) { o.replayed = was } }

// scoped returns what the key table's name column holds for a unit's name. With a
// scope, a hash of both keeps it within the column whatever their lengths.
func (o onceOptions) scoped(name string) string {
	if o.scope == nil {
		return name
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(name), name, *o.scope))
	return fmt.Sprintf("%s#%x", name[:min(len(name), MaxNameSize-1-2*len(sum))], sum)
}
