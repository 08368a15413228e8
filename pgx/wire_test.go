package pgxtx

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzWireFilter checks that however the server's stream is cut into reads, the
// wire takes out the prelude's replies and nothing else.
func FuzzWireFilter(f *testing.F) {
	f.Add("12C12C2TDDCZ", uint8(2), uint8(1))
	f.Add("A1N2SDC1EZ", uint8(2), uint8(3))
	f.Add("312I12nCZ", uint8(1), uint8(200))
	f.Fuzz(func(t *testing.T, kinds string, steps, readSize uint8) {
		var stream, want []byte
		done, failed := 0, false
		for i, kind := range []byte(kinds) {
			body := make([]byte, i%7)
			for j := range body {
				body[j] = kinds[j] // so that bodies look like headers
			}
			message := append(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(body)+4)), body...)
			stream = append(stream, message...)
			switch waiting := done < int(steps) && !failed; {
			case !waiting || kind == 'N' || kind == 'A' || kind == 'S' || kind == 'Z':
				want = append(want, message...)
			case kind == 'E':
				want, failed = append(want, message...), true
			case kind == 'C' || kind == 'I':
				done++
			}
		}

		prelude := &prelude{steps: make([]step, steps), tags: []string{}}
		w := &wire{prelude: prelude, state: wireNoSync}
		var got []byte
		stalls := 0
		for len(stream) > 0 {
			read := stream[:min(int(readSize)+1, len(stream))]
			stream = stream[len(read):]
			n, owed := w.filter(read)
			if got = append(got, read[:n]...); owed != nil {
				stalls++
			}
		}
		require.Equal(t, want, got)
		require.Equal(t, done, prelude.done)
		require.Len(t, prelude.tags, done)
		require.Equal(t, failed, prelude.failed)
		require.Equal(t, failed, stalls == 1)
	})
}
