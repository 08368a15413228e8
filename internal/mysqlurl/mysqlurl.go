// Package mysqlurl reads the address of a MySQL or MariaDB database, as the
// driver, hosting providers and migration tools write it.
//
// The driver sends any parameter that it does not know to the server, as a
// system variable, after logging in. That is too late for one that asks for TLS.
// So this package honours or refuses the parameters of other clients first.
package mysqlurl

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// Parse reads a DSN of go-sql-driver/mysql, or a URL. Its errors name parameters
// but quote no values, since a password that was badly escaped can end up anywhere.
func Parse(text string) (*mysql.Config, error) {
	text = strings.TrimSpace(text)
	scheme, rest, _ := strings.Cut(text, "://")
	hasNetwork := strings.Contains(text, "tcp(") || strings.Contains(text, "unix(")
	switch {
	case ourScheme.MatchString(scheme) && scheme != text:
		u, err := url.Parse("mysql://" + rest)
		if err == nil && !strings.Contains(u.Host, "(") && !cutShort(u) {
			return parseURL(u)
		}
		if !hasNetwork {
			return nil, errors.New("invalid URL: percent-encode any special character in the password")
		}
		text = rest // migration tools put a scheme before the driver's form
	case anyScheme.MatchString(scheme) && scheme != text && !hasNetwork:
		return nil, fmt.Errorf("the scheme %s:// is not supported: use mysql://", scheme)
	}
	slash := strings.LastIndexByte(text, '/')
	// A slash inside a parameter, as in a file's path, does not begin the database's name.
	if m := addressAndQuery.FindStringSubmatchIndex(text); m != nil {
		slash = m[2]
	}
	database, query, _ := strings.Cut(text[slash+1:], "?")
	return configure(text[:slash+1]+database, query, nil)
}

var (
	ourScheme = regexp.MustCompile(`(?i)^(jdbc:)?(mysql2?|mariadb|trilogy)` +
		`(\+(pymysql|mysqldb|mysqlconnector|mariadbconnector|aiomysql|asyncmy|cymysql|pool))?$`)
	anyScheme       = regexp.MustCompile(`(?i)^(jdbc:[a-z:-]+|[a-z][a-z0-9+]*)$`)
	addressAndQuery = regexp.MustCompile(`^(?:.*@)?(?:tcp[46]?|unix)\([^()]*\)(/)[^/?]*\?`)
)

// cutShort reports whether a special character in the password seems to have ended it early.
func cutShort(u *url.URL) bool {
	return u.Fragment != "" || strings.Contains(u.EscapedPath(), "@") || u.Path == "" && strings.Contains(u.RawQuery, "@")
}

func parseURL(u *url.URL) (*mysql.Config, error) {
	if strings.Contains(u.Host, ",") {
		return nil, errors.New("a URL with several hosts is not supported: give the address of a balancer")
	}
	address := net.JoinHostPort(cmp.Or(u.Hostname(), "127.0.0.1"), cmp.Or(u.Port(), "3306"))
	return configure("tcp("+address+")/", u.RawQuery, func(cfg *mysql.Config) {
		cfg.User, cfg.DBName = u.User.Username(), strings.TrimPrefix(u.Path, "/")
		cfg.Passwd, _ = u.User.Password()
	})
}

// configure applies the parameters in query to base, a DSN that has none. It
// calls fromURL, if there is one, for what a DSN cannot spell.
func configure(base, query string, fromURL func(*mysql.Config)) (*mysql.Config, error) {
	p := parameters{}
	if _, err := mysql.ParseDSN(base); err != nil {
		if !strings.HasPrefix(err.Error(), "invalid DSN: ") { // only those quote nothing
			err = errors.New("invalid DSN: write it as user:password@tcp(host:port)/database")
		}
		return nil, err
	}
	for pair := range strings.SplitSeq(query, "&") {
		if name, value, _ := strings.Cut(pair, "="); name != "" {
			if err := p.add(name, value); err != nil {
				return nil, fmt.Errorf("the parameter %q %w", name, err)
			}
		}
	}
	cfg, err := mysql.ParseDSN(cmp.Or(base, "/") + "?" + strings.Join(p.driver, "&"))
	if err != nil {
		return nil, err // each part is valid, so this is about a combination
	}
	if fromURL != nil {
		fromURL(cfg)
	}
	cfg.User, cfg.Passwd = cmp.Or(p.user, cfg.User), cmp.Or(p.password, cfg.Passwd)
	if p.socket != "" {
		cfg.Net, cfg.Addr = "unix", p.socket
	}
	if err := p.tls.apply(cfg); err != nil {
		return nil, err
	}
	return cfg, nil
}
