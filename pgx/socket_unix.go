//go:build unix

package pgxtx

import (
	"errors"
	"syscall"
)

// peek relies on Go's sockets being non-blocking.
func peek(fd uintptr) peeked {
	var one [1]byte
	switch n, _, err := syscall.Recvfrom(int(fd), one[:], syscall.MSG_PEEK); {
	case n > 0:
		return someBytes
	case err == nil || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ETIMEDOUT):
		return endOfFile
	}
	return nothing
}
