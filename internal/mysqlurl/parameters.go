package mysqlurl

import (
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// parameters is what the query of a URL or DSN asks for.
type parameters struct {
	driver                 []string // name=value, as the driver reads them
	user, password, socket string
	tls                    tlsRequest
}

// Each of these follows the name of a parameter.
var (
	errValue       = errors.New("has a value that is invalid or not supported")
	errUnsupported = errors.New("is not supported: remove it, or use its equivalent in go-sql-driver/mysql")
	errPoolSize    = errors.New("is not supported: size the pool with mysqlx.WithPoolSize")
)

// fold drops the differences of case and punctuation between clients.
func fold(s string) string { return punctuation.Replace(strings.ToLower(s)) }

var punctuation = strings.NewReplacer("-", "", "_", "")

// add takes one parameter, whose value is still escaped.
func (p *parameters) add(name, escaped string) error {
	value, err := url.QueryUnescape(escaped)
	if err != nil {
		value = escaped // the driver takes some values as they are
	}
	if known, err := p.tls.add(fold(name), value); known {
		return err
	}
	switch fold(name) {
	case "user", "username":
		p.user = value
	case "password":
		p.password = value
	case "socket", "socketpath", "unixsocket":
		p.socket = value
	case "encoding", "characterencoding":
		if fold(value) == "utf8" {
			value = "utf8mb4"
		}
		return p.pass("charset", value)
	case "servertimezone", "connectiontimezone":
		return p.pass("loc", escaped)
	case "allowmultiqueries", "multiplestatements":
		return p.pass("multiStatements", escaped)
	case "reconnect", "autoreconnect", "useunicode", "allowpublickeyretrieval":
		// The pool replaces broken connections, and the driver does the other two unasked.
	case "xmigrationstable", "xnolock", "xstatementtimeout":
		// These are for golang-migrate, which often shares the application's URL.
	case "pool", "poolsize", "pooltimeout", "connectionlimit", "maxpoolsize":
		return errPoolSize
	case "strict", "schema", "host", "port", "database", "dbname", "connecttimeout", "sockettimeout", "timezone":
		if !strings.EqualFold(name, "time_zone") {
			return errUnsupported
		}
		fallthrough
	default:
		return p.pass(name, escaped)
	}
	return nil
}

// notAVariable matches names that only another client could mean: those about
// TLS, and those with hyphens or in camel case.
var notAVariable = regexp.MustCompile(`^[^@]*((?i:ssl|tls)|-)|^[a-z]+[A-Z][^_]*$`)

// pass leaves a parameter to the driver, which either knows it or sets the
// system variable of that name.
func (p *parameters) pass(name, escaped string) error {
	pair := name + "=" + strings.ReplaceAll(escaped, "/", "%2F")
	cfg, err := mysql.ParseDSN("/?" + pair)
	switch {
	case err != nil:
		return errValue
	case len(cfg.Params) > 0 && notAVariable.MatchString(name):
		return errUnsupported
	}
	p.driver = append(p.driver, pair)
	return nil
}
