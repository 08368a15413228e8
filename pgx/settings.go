package pgxtx

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// maxName is the length at which the server cuts a name short.
const maxName = 63

// checkSetting refuses a setting that is malformed, or would undo a guarantee.
func checkSetting(s engine.Setting) error {
	why := ""
	switch name := strings.ToLower(s.Name); name {
	case statementTimeout, lockTimeout, backstops[0], backstops[1], txTimeout:
		why = "the unit's deadline sets it"
	case "transaction_read_only", "transaction_isolation", "transaction_deferrable":
		why = "that is for the unit's Spec to say"
	case "client_encoding", "standard_conforming_strings", "client_min_messages":
		why = "pgxtx must know it before the transaction begins, so set it in the DSN"
	case "session_authorization":
		why = "use role"
	default:
		switch {
		case !isSettingName(s.Name):
			why = "it is not the name of a setting"
		case strings.ContainsRune(s.Value, 0) || !utf8.ValidString(s.Value):
			why = "its value has a NUL or is not UTF-8"
		case name == "role" && s.Value == "none":
			why = `the server takes "none" for the role that logged in`
		}
	}
	if why != "" {
		return fmt.Errorf("%w: Config.Settings cannot set %.100q: %s", txn.ErrConfig, s.Name, why)
	}
	return nil
}

func isSettingName(name string) bool {
	for part := range strings.SplitSeq(name, ".") {
		if part == "" || len(part) > maxName || strings.ContainsFunc(part, func(r rune) bool {
			return r != '_' && r != '$' && (r < '0' || r > '9') && (r|0x20 < 'a' || r|0x20 > 'z')
		}) {
			return false
		}
	}
	return true
}

// listSettings puts the label and the transaction's settings in c.settings.
func (c *conn) listSettings() error {
	c.settings = c.settings[:0]
	if c.tx.Label != "" {
		label := strings.ToValidUTF8(strings.ReplaceAll(c.label(), "\x00", "?"), "?") // so that it cannot fail the unit
		c.settings = append(c.settings, engine.Setting{Name: "application_name", Value: label})
	}
	for _, s := range c.tx.Settings {
		if err := checkSetting(s); err != nil {
			return err
		}
	}
	c.settings = append(c.settings, c.tx.Settings...)
	return nil
}

// setText adds a SET LOCAL for a setting that has been checked. It is for when
// set_config, which has parameters, would take the snapshot too early.
func (f *prelude) setText(s engine.Setting) error {
	values := []string{s.Value}
	// SET takes these as a list, and would read one string as one name.
	if strings.EqualFold(s.Name, "search_path") || strings.EqualFold(s.Name, "temp_tablespaces") {
		var err error
		if values, err = splitNames(s.Value); err != nil {
			return fmt.Errorf("%w: Config.Settings cannot set %q: %w", txn.ErrConfig, s.Name, err)
		}
	}
	for i, v := range values {
		values[i] = literal(v)
	}
	f.command(`SET LOCAL "`, strings.ReplaceAll(s.Name, ".", `"."`), `" = `, strings.Join(values, ", "))
	return nil
}

// literal quotes text in ASCII with no quote inside, which reads the same under
// every encoding and setting.
func literal(text string) string {
	out := []byte("E'")
	for _, r := range text {
		if r < ' ' || r > '~' || r == '\'' || r == '\\' {
			out = fmt.Appendf(out, `\U%08x`, r)
		} else {
			out = append(out, byte(r))
		}
	}
	return string(append(out, '\''))
}

// listedName matches the first name of a list, and the comma or the end after it.
var listedName = regexp.MustCompile(`^\s*(?:"((?:[^"]|"")*)"|([^\s,"][^\s,]*))\s*(,|$)`)

// splitNames reads a list such as `"$user", Public` as the server does.
func splitNames(list string) (names []string, _ error) {
	if strings.TrimSpace(list) == "" {
		return []string{""}, nil
	}
	for {
		m := listedName.FindStringSubmatch(list)
		if m == nil {
			return nil, errors.New("its value is not a list of names")
		}
		names = append(names, strings.ReplaceAll(m[1], `""`, `"`)+strings.Map(lowerASCII, m[2]))
		if list = list[len(m[0]):]; m[3] == "" {
			return names, nil
		}
	}
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r | 0x20
	}
	return r
}
