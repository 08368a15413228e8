package pgxtx

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

var (
	urlScheme = regexp.MustCompile(`^(?i)(jdbc:)?([a-z][a-z0-9:._-]*)(?:\+([a-z0-9+_-]+))?://`)
	ourScheme = regexp.MustCompile(`^(?i)(postgres|postgresql|postgis|pg|pgsql|psql|pgx[45]?)$`)
	pastedURL = regexp.MustCompile(`(?i)^(\w+\s*=\s*|(export|psql)\s[^:]*)["']?(jdbc:)?(postgres|pg)[a-z0-9+]*://`)
	userInfo  = regexp.MustCompile(`^[^@/]*@`)
	sslKey    = regexp.MustCompile(`([?&])ssl=`)
	plainKey  = regexp.MustCompile(`^[\w.-]+$`)

	// serverSetting matches what can name a setting of the server. Names in
	// camel case belong to other drivers.
	serverSetting = regexp.MustCompile(`^([a-z0-9_]+|[A-Z0-9_]+|\w+(\.\w+)+|(?i:TimeZone|DateStyle|IntervalStyle))$`)

	// foreignKey matches the other parameters of libpq and of tools that pgx
	// would send to the server, which refuses them only after the login.
	foreignKey = regexp.MustCompile(`ssl|tls|^(gss|keepalives|pool|hostaddr$|requirepeer$|loadbalancehosts$|sockettimeout$|binaryparameters$|prepare|username$)`)
)

// parseDSN is pgxpool.ParseConfig for a DSN as hosting providers and other tools
// write it. Its errors never hold any of the password.
func parseDSN(text string) (*pgxpool.Config, error) {
	d, err := newDSN(text)
	if err != nil {
		return nil, err
	}
	config, err := d.parse()
	if err != nil {
		return nil, err
	}
	// pgx leaves what it does not know among the settings for the server.
	params := config.ConnConfig.RuntimeParams
	var taken []string
	for _, key := range slices.Sorted(maps.Keys(params)) {
		if ours, err := d.translate(key, params[key], config.ConnConfig); err != nil {
			return nil, err
		} else if ours {
			taken = append(taken, key)
		}
	}
	if config, err = d.parse(); err != nil {
		return nil, err
	}
	if _, plain := countTLS(&config.ConnConfig.Config); d.tlsKey != "" && plain > 0 {
		return nil, fmt.Errorf("%s asks for TLS, but another parameter allows a login without it", d.tlsKey)
	}
	for _, key := range taken {
		delete(config.ConnConfig.RuntimeParams, key)
	}
	return config, nil
}

// A dsn is a connection string on its way to the form that pgx reads.
type dsn struct {
	text   string
	scheme string // in lower case, or "" for keywords and values
	tlsKey string // the parameter that asked for TLS, if it was not sslmode
}

func newDSN(text string) (*dsn, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if n := len(text); n >= 2 && text[0] == text[n-1] && strings.ContainsRune("\"'`", rune(text[0])) {
		text = strings.TrimSpace(text[1 : n-1])
	}
	scheme := urlScheme.FindStringSubmatch(text)
	switch {
	case scheme == nil && (pastedURL.MatchString(text) || strings.IndexAny(text, "\"'`") == 0):
		return nil, errors.New("the DSN has a name, a command or a stray quote in front of it: pass the URL alone")
	case scheme == nil:
		return &dsn{text: text}, nil
	case !ourScheme.MatchString(scheme[2]):
		return nil, fmt.Errorf("the URL's scheme is %q, not postgres", scheme[2])
	}
	rest := text[len(scheme[0]):]
	login := userInfo.FindString(rest)
	rest = rest[len(login):]
	if place, _, _ := strings.Cut(rest, "?"); strings.Contains(place, "@") {
		// pgx would take a part of the password for the host or database, and show it.
		return nil, errors.New("the URL has an @ in its host or database: if its password has @ or /, write them as %40 and %2F")
	}
	if strings.ContainsAny(text, "\r\n") {
		return nil, errors.New("the URL has a line break inside it")
	}
	// In lower case, pgx would let ssl=true weaken sslmode=verify-full.
	d := &dsn{text: "postgres://" + login + sslKey.ReplaceAllString(rest, "${1}SSL="), scheme: strings.ToLower(scheme[0])}
	if driver := strings.ToLower(scheme[3]); strings.Contains(driver, "ssl") || strings.Contains(driver, "tls") {
		d.set("SSL", "true")
	}
	return d, nil
}

// set adds a parameter, which overrides any earlier one.
func (d *dsn) set(key, value string) {
	if d.scheme == "" {
		d.text += " " + key + "='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'"
		return
	}
	separator := "?"
	if strings.Contains(userInfo.ReplaceAllString(strings.TrimPrefix(d.text, "postgres://"), ""), "?") {
		separator = "&"
	}
	d.text = strings.TrimRight(d.text, "?&") + separator + key + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}

func (d *dsn) parse() (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(d.text)
	bad, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return config, err
	}
	// pgx quotes the text, and hides a password only where it is well formed.
	bad.ConnString = ""
	reason := strings.TrimPrefix(bad.Error(), "cannot parse ``: ")
	if strings.HasPrefix(reason, "failed to parse as") {
		reason = "check its quoting and escaping"
	}
	return nil, pgconn.NewParseConfigError("the DSN", reason, nil)
}

// translate puts a parameter of another tool into pgx's words, and reports whether
// it has. It refuses one that it can neither honour nor leave to the server.
func (d *dsn) translate(key, value string, config *pgx.ConnConfig) (ours bool, err error) {
	word, lower := strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(key)), strings.ToLower(value)
	yes := slices.Contains([]string{"true", "1", "on", "yes"}, lower)
	no := slices.Contains([]string{"false", "0", "off", "no", "disable"}, lower)
	switch {
	case !plainKey.MatchString(key): // it may be the rest of a password with a space
		return false, errors.New("a parameter of the DSN has a malformed name: check its quoting and escaping")
	case strings.Contains(key, ".") && serverSetting.MatchString(key):
		return false, nil
	case slices.Contains([]string{"ssl", "sslmode", "tls", "usessl", "requiressl"}, word):
		return true, d.setTLS(key, strings.ReplaceAll(lower, "_", "-"), yes, no, config)
	case word == "pgbouncer" && (yes || no):
		if yes && config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
			d.set("default_query_exec_mode", "cache_describe")
		}
	case word == "schema":
		d.set("search_path", pgx.Identifier{value}.Sanitize())
	case synonyms[word] != "" && key != synonyms[word]:
		d.set(synonyms[word], value)
	case word == "fallbackapplicationname":
		d.set("application_name", cmp.Or(config.RuntimeParams["application_name"], value))
	case strings.HasPrefix(key, "x-"), word == "supa":
		// These speak only to a migration tool or to the host's own statistics.
	case word == "gssencmode" && lower != "require", word == "sslcompression" && no, word == "keepalives" && yes:
		// This is what pgx does anyway.
	case foreignKey.MatchString(word) || !serverSetting.MatchString(key):
		return false, fmt.Errorf("the DSN's parameter %q is not one that pgx can honour: remove it, or use pgx's name for it", key)
	default:
		return false, nil
	}
	return true, nil
}

// synonyms has pgx's names for parameters of Prisma and JDBC.
var synonyms = map[string]string{
	"currentschema": "search_path", "applicationname": "application_name",
	"connectionlimit": "pool_max_conns", "connecttimeout": "connect_timeout",
}

// setTLS honours another spelling of sslmode. It never weakens what is set.
func (d *dsn) setTLS(key, mode string, yes, no bool, config *pgx.ConnConfig) error {
	secure, plain := countTLS(&config.Config)
	switch {
	case no && plain == 0 && secure > 0, yes && secure == 0 && plain > 0:
		return fmt.Errorf("%s contradicts sslmode in the DSN", strings.ToLower(key))
	case no:
		mode = "disable"
	case yes && strings.HasPrefix(d.scheme, "jdbc:"): // there it also verifies
		mode = "verify-full"
	case yes, mode == "required":
		mode = "require"
	case !slices.Contains([]string{"allow", "prefer", "require", "verify-ca", "verify-full"}, mode):
		return fmt.Errorf("the DSN's parameter %q has a value that sslmode does not take", strings.ToLower(key))
	}
	if mode == "require" || strings.HasPrefix(mode, "verify") {
		d.tlsKey = strings.ToLower(key)
	}
	unverified := config.TLSConfig != nil && config.TLSConfig.InsecureSkipVerify
	if plain > 0 || unverified && !yes && strings.HasPrefix(mode, "verify") {
		d.set("sslmode", mode)
	}
	return nil
}

// countTLS counts the ways to log in over a network, with TLS and without.
func countTLS(config *pgconn.Config) (secure, plain int) {
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	for _, way := range append([]*pgconn.FallbackConfig{first}, config.Fallbacks...) {
		if network, _ := pgconn.NetworkAddress(way.Host, way.Port); way.TLSConfig != nil {
			secure++
		} else if network != "unix" {
			plain++
		}
	}
	return secure, plain
}
