package mysqlx

import (
	"database/sql/driver"
	"hash/maphash"
	"slices"
	"time"
	"unicode/utf8"
)

// MySQL casts each argument to the type that its parameter had last time, in two
// ways that would make a kept statement differ from a new one.
//
//   - A parameter takes the type of an argument that does not fit it. So each list
//     of kinds has a statement of its own.
//   - Text is converted before the server notices that a table has changed. Once an
//     INT column has become VARCHAR, "007" would be stored as 7, with no sign to the
//     client. So a call with text that could be converted gets a new statement.

// A preparedKey names a kept statement.
type preparedKey struct {
	query       string
	kinds       uint64 // a hash
	convertible bool   // so is one of the arguments, and kinds does not matter
}

var kindSeed = maphash.MakeSeed()

func (sv *server) keyOf(query string, args []driver.NamedValue) preparedKey {
	if !sv.mariadb && slices.ContainsFunc(args, convertible) {
		return preparedKey{query: query, convertible: true}
	}
	var h maphash.Hash
	h.SetSeed(kindSeed)
	for _, arg := range args {
		_ = h.WriteByte(kindOf(arg.Value))
	}
	return preparedKey{query: query, kinds: h.Sum64()}
}

func kindOf(v driver.Value) byte {
	switch v := v.(type) {
	case int64:
		if v < 0 {
			return '-' // a LIMIT that the server has prepared again would take it for "all"
		}
		return 'i'
	case bool:
		return 'i'
	case uint64:
		return 'u'
	case float64:
		return 'f'
	}
	return 0 // text, or NULL
}

func convertible(arg driver.NamedValue) bool {
	switch v := arg.Value.(type) {
	case time.Time: // the driver sends it as text
		return true
	case string:
		return convertibleText(v)
	case []byte:
		return convertibleText(v)
	}
	return false
}

// convertibleText reports whether text may change with its character set, or may
// be read as a number or a time. That takes digits before any letter, and then no
// letter, an exponent's, a time's, or so many digits that the rest is not read.
func convertibleText[T string | []byte](text T) bool {
	const mostDigits = 65 // of a DECIMAL
	digits, letter := 0, byte(0)
	for i := range len(text) {
		switch c, lower := text[i], text[i]|0x20; {
		case c >= utf8.RuneSelf:
			return true
		case letter != 0:
		case '0' <= c && c <= '9':
			digits++
		case 'a' <= lower && lower <= 'z':
			letter = lower
		}
	}
	return digits > mostDigits || digits > 0 && (letter == 0 || letter == 'e' || letter == 't')
}
