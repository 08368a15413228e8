package pgxtx

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// A tail is a COMMIT that a wire puts behind the statement that pgx runs next. It
// goes ahead of that statement's Sync, or into the text of a simple query, so the
// server skips it after an error. Its replies are taken out of what pgx reads, but
// for an error, which pgx takes as it does one from a deferred constraint.
type tail struct {
	state  tailState
	answer reply
	buf    []byte
}

type tailState uint8

const (
	noTail      tailState = iota
	tailWaiting           // pgx may prepare first
	tailSent
	tailReached // the statement is complete
)

var commitMessages = func() []byte {
	var f prelude
	f.command("COMMIT")
	return append(f.buf, syncMessage...)
}()

var errSecondStatement = errors.New("pgxtx: a tracer sent a statement of its own on the connection of an autocommitted read")

// attach returns what to write in place of p.
func (t *tail) attach(p []byte) ([]byte, error) {
	switch {
	case t.state == noTail || !executes(p):
		return p, nil
	case t.state != tailWaiting:
		return nil, errSecondStatement // it would run with no limit and no settings
	case p[0] == 'Q':
		t.buf = append(append(t.buf[:0], p[:len(p)-1]...), "\n;COMMIT\x00"...)
		binary.BigEndian.PutUint32(t.buf[1:], uint32(len(t.buf)-1))
	default:
		t.buf = append(append(t.buf[:0], bytes.TrimSuffix(p, syncMessage)...), commitMessages...)
	}
	t.state = tailSent
	return t.buf, nil
}

// executes reports whether whole messages include a Query or an Execute.
func executes(p []byte) bool {
	for len(p) > 4 {
		if p[0] == 'Q' || p[0] == 'E' {
			return true
		}
		p = p[min(1+int(binary.BigEndian.Uint32(p[1:])), len(p)):]
	}
	return false
}

// owns reports whether a message of the given kind is to be kept from pgx.
func (t *tail) owns(kind byte) bool {
	// A cancel can follow the tag with an error, but the tag is the truth.
	return t.state == tailReached && (kind == '1' || kind == '2' || kind == 'C' || kind == 'E' && t.answer.progress >= committed)
}

// note takes a message that is not the prelude's.
func (t *tail) note(kind byte, body []byte) {
	switch {
	case t.state < tailSent:
	case kind == 'Z' && len(body) == 1:
		t.answer.status = body[0]
	case kind == 'C' && t.state == tailSent:
		t.state, t.answer.progress = tailReached, parsed
	case kind == 'C' && string(body) == "COMMIT\x00":
		t.answer.progress = max(t.answer.progress, committed)
	case kind == 'N' && bytes.Contains(body, []byte("\x00R"+standbyWait+"\x00")):
		t.answer.progress = unreplicated
	}
}

// commitBehind gives the wire a tail until takeAnswer.
func (w *wire) commitBehind() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tail.state = tailWaiting
}

// takeAnswer returns what the server said to the tail, and whether that may have been sent.
func (w *wire) takeAnswer() (_ reply, sent bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.tail
	w.tail = tail{buf: emptied(t.buf)}
	return t.answer, t.state >= tailSent
}
