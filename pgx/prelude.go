package pgxtx

import (
	"encoding/binary"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/txbound/txbound/txn/engine"
)

// A prelude is a run of our own statements, encoded for the extended protocol
// with no Sync among them. After an error the server skips all that precedes
// the next Sync, so a statement that follows a failed BEGIN never autocommits.
//
// It is sent ahead of a pgx call (see wire), or in a round trip of its own.
type prelude struct {
	buf   []byte
	steps []step // one for each statement
	text  []byte // scratch space for call

	done   int      // how many steps the server has completed
	failed bool     // the next one got an error
	tags   []string // of those that are done; nil unless a tracer wants them
}

// A step is the index of a queued write, or one of these.
type step int

const (
	stepCommand step = -1 - iota
	stepBegin
	stepRemainder
	stepRelease
	stepSavepoint
)

// keptBuffer is the largest buffer that an idle connection holds on to.
const keptBuffer = 64 << 10

// emptied returns buf for reuse.
func emptied(buf []byte) []byte {
	if cap(buf) > keptBuffer {
		return nil
	}
	return buf[:0]
}

func (f *prelude) empty() bool { return len(f.steps) == 0 }

func (f *prelude) reset() { *f = prelude{buf: emptied(f.buf), steps: f.steps[:0], text: f.text} }

// command adds a statement with no parameters, given in pieces. It writes Parse
// by hand because joining them would allocate on every unit.
func (f *prelude) command(sql ...string) { f.commandAs(stepCommand, sql...) }

func (f *prelude) commandAs(s step, sql ...string) {
	start := len(f.buf)
	f.buf = append(f.buf, 'P', 0, 0, 0, 0, 0) // length, and no name
	for _, piece := range sql {
		f.buf = append(f.buf, piece...)
	}
	f.buf = append(f.buf, 0, 0, 0) // end of text, and no parameter types
	binary.BigEndian.PutUint32(f.buf[start+1:], uint32(len(f.buf)-start-1))
	f.buf = append(f.buf, bindAndExecute...)
	f.steps = append(f.steps, s)
}

var (
	execute, _        = new(pgproto3.Execute).Encode(nil)
	syncMessage, _    = new(pgproto3.Sync).Encode(nil)
	bindAndExecute, _ = new(pgproto3.Execute).Encode(func() []byte { b, _ := new(pgproto3.Bind).Encode(nil); return b }())
)

// set adds a SET LOCAL. Unlike set_config it does not take the snapshot.
func (f *prelude) set(setting string, ms int64) {
	var digits [20]byte
	f.command("SET LOCAL ", setting, " = ", string(strconv.AppendInt(digits[:0], ms, 10)))
}

// call adds a statement of ours whose arguments are the numbers, and then the name
// and the value of each setting.
func (f *prelude) call(s step, sd *pgconn.StatementDescription, settings []engine.Setting, numbers ...int64) {
	if f.text == nil {
		f.text = make([]byte, 0, 256) // a nil argument would be NULL
	}
	text, args := f.text[:0], make([][]byte, 0, 12)
	add := func(longer []byte) { text, args = longer, append(args, longer[len(text):]) }
	for _, n := range numbers {
		add(strconv.AppendInt(text, n, 10))
	}
	for _, setting := range settings {
		add(append(text, setting.Name...))
		add(append(text, setting.Value...))
	}
	f.buf, f.steps, f.text = appendExecution(f.buf, sd, nil, args), append(f.steps, s), emptied(text)
}

// appendExecution encodes one run of a statement, parsing it first unless it is
// prepared under a name. The caller keeps to the protocol's limits on size and
// count, which are all that can make encoding fail.
func appendExecution(buf []byte, sd *pgconn.StatementDescription, formats []int16, args [][]byte) []byte {
	if sd.Name == "" {
		buf, _ = (&pgproto3.Parse{Query: sd.SQL, ParameterOIDs: sd.ParamOIDs}).Encode(buf)
	}
	buf, _ = (&pgproto3.Bind{PreparedStatement: sd.Name, ParameterFormatCodes: formats, Parameters: args}).Encode(buf)
	return append(buf, execute...)
}

// complete records the server's tag for the next step.
func (f *prelude) complete(tag []byte) {
	f.done++
	if f.tags != nil {
		f.tags = append(f.tags, string(tag))
	}
}

// Encode, Decode and Frontend make a prelude a pgproto3.FrontendMessage.
func (f *prelude) Encode(dst []byte) ([]byte, error) { return append(dst, f.buf...), nil }
func (*prelude) Decode([]byte) error                 { return nil }
func (*prelude) Frontend()                           {}
