package mysqlx

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/txbound/txbound/txn/engine"
)

// maxNameLength is the servers' limit on the name of a user variable, in characters.
const maxNameLength = 64

// variableOf returns the user variable of a setting, without the @.
func variableOf(s engine.Setting) string { return strings.TrimPrefix(s.Name, "@") }

// isSetting reports whether name is the user variable of one of settings.
func isSetting(settings []engine.Setting, name string) bool {
	return slices.ContainsFunc(settings, func(s engine.Setting) bool { return strings.EqualFold(variableOf(s), name) })
}

// checkSettings returns an error if the name of a setting cannot be a user variable's.
func (c *conn) checkSettings() error {
	for i, s := range c.tx.Settings {
		var why string
		switch name := variableOf(s); {
		case name == "" || !utf8.ValidString(name) || utf8.RuneCountInString(name) > maxNameLength || strings.HasSuffix(name, " "):
			why = "a user variable's name is 1 to 64 characters of UTF-8, and does not end with a space"
		case c.mode.unreadable && utf8.RuneCountInString(name) != len(name):
			why = "in this session's character set or mode, a name must be ASCII"
		case strings.HasPrefix(strings.ToLower(name), "txbound_"):
			why = "names that start with txbound_ are reserved"
		case isSetting(c.tx.Settings[:i], name):
			why = "another name is the same user variable"
		default:
			continue
		}
		return fmt.Errorf("mysqlx: Config.Settings gave the name %q: %s", s.Name, why)
	}
	return nil
}

// appendExtras appends the assignments that only some transactions have, each after
// a comma, and notes how to undo them.
func (c *conn) appendExtras(b []byte) []byte {
	b = append(b, c.undoExtras...) // a sql.Conn may still have those of its last transaction
	undoWith := func(assignment string) {
		if !strings.Contains(c.undoExtras, assignment) {
			c.undoExtras += assignment
		}
	}
	if c.tx.ReadOnly && c.way != inTransaction {
		b = append(b, ", "+c.server.readOnly+"=1"...)
		undoWith(", " + c.server.readOnly + "=" + c.server.variables[c.server.readOnly])
	}
	if c.tx.Label != "" {
		b = append(hex.AppendEncode(append(b, ", @txbound_unit=_utf8mb4 X'"...), []byte(strings.ToValidUTF8(c.tx.Label, "?"))), '\'')
		undoWith(", @txbound_unit=NULL")
	}
	for _, s := range c.tx.Settings {
		target := ", @" + quoteName(variableOf(s)) + "="
		b = c.mode.appendString(append(b, target...), s.Value)
		undoWith(target + "NULL")
	}
	return b
}

// appendString appends a literal that means what text would as an argument, and that
// no sql_mode or character set can read as anything else. The server refuses it if
// the bytes are not valid in the session's character set.
func (m mode) appendString(b []byte, text string) []byte {
	b = append(append(append(b, '_'), m.charset...), " X'"...)
	b = append(hex.AppendEncode(b, []byte(text)), '\'')
	if m.collation != "" {
		b = append(append(append(b, " COLLATE `"...), m.collation...), '`')
	}
	return b
}
