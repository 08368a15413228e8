//go:build !unix

package pgxtx

// peek cannot look here, so a closed connection is found by a ping or by its first use.
func peek(uintptr) peeked { return nothing }
