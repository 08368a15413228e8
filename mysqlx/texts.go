package mysqlx

import "strings"

// texts makes the strings that a session sends. They are cut from shared blocks, which
// saves an allocation for each. No byte is written twice, so a tracer may keep them.
type texts struct{ block strings.Builder }

const blockSize = 8 << 10

// join returns head followed by the rest.
func (t *texts) join(head []byte, rest ...string) string {
	size := len(head)
	for _, s := range rest {
		size += len(s)
	}
	b := &t.block
	if size > blockSize/2 {
		b = new(strings.Builder)
		b.Grow(size)
	} else if b.Cap()-b.Len() < size {
		b.Reset()
		b.Grow(blockSize)
	}
	start := b.Len()
	b.Write(head)
	for _, s := range rest {
		b.WriteString(s)
	}
	return b.String()[start:]
}
