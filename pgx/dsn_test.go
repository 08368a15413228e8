package pgxtx

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDSNsOfOtherToolsAreHonoured(t *testing.T) {
	const (
		at       = "me:s3cret@db.example:6543/shop"
		optional = "optional cache statement map[]"
		required = "required cache statement map[]"
		verified = "verified cache statement map[]"
	)
	for text, want := range map[string]string{
		"\ufeff\"postgresql+psycopg2://" + at + "\"\r\n":            optional,
		"'PGX5://" + at + "?x-migrations-table=m&supa=base&'":       optional,
		"postgres://" + at + "?ssl=true":                            required,
		"postgres://" + at + "?ssl=1&sslmode=prefer":                required,
		"postgres+ssl://" + at:                                      required,
		"postgresql+asyncpg://" + at + "?ssl=require":               required,
		"postgres://" + at + "?ssl-mode=REQUIRED&gssencmode=prefer": required,
		"postgres://" + at + "?sslmode=verify-full&ssl=true":        verified,
		"postgres://" + at + "?sslmode=require&sslMode=verify-full": verified,
		"postgres://" + at + "?ssl=false":                           "off cache statement map[]",

		"jdbc:postgresql://db.example:6543/shop?user=me&password=s3cret&ssl=true":               verified,
		"host=db.example port=6543\nuser=me password=s3cret dbname=shop ssl=true":               required,
		"postgres://" + at + "?pgbouncer=true&connection_limit=107&schema=My%20App":             `optional cache describe map[search_path:"My App"]`,
		"jdbc:postgresql://" + at + "?currentSchema=a,b&ApplicationName=x&TimeZone=UTC&a.ssl=1": "optional cache statement map[TimeZone:UTC a.ssl:1 application_name:x search_path:a,b]",
	} {
		config, err := parseDSN(text)
		require.NoError(t, err, text)
		c := config.ConnConfig
		assert.Equal(t, at, fmt.Sprintf("%s:%s@%s:%d/%s", c.User, c.Password, c.Host, c.Port, c.Database), text)

		tls := "verified"
		switch secure, plain := countTLS(&c.Config); {
		case secure == 0:
			tls = "off"
		case plain > 0:
			tls = "optional"
		case c.TLSConfig.InsecureSkipVerify:
			tls = "required"
		}
		assert.Equal(t, strings.Contains(text, "limit=107"), config.MaxConns == 107, text)
		assert.Equal(t, want, fmt.Sprint(tls, " ", c.DefaultQueryExecMode, " ", c.RuntimeParams), text)
	}
}

func TestDSNsThatCannotBeHonouredAreRefusedByNameWithoutThePassword(t *testing.T) {
	const url = "postgres://me:s3cret@db.example/shop"
	for text, want := range map[string]string{
		"mysql://me:s3cret@db.example/shop":              `scheme is "mysql"`,
		"prisma+postgres://db.example/?api_key=s3cret":   `scheme is "prisma"`,
		"DATABASE_URL=" + url:                            "pass the URL alone",
		"psql '" + url + "'":                             "pass the URL alone",
		`"` + url:                                        "pass the URL alone",
		url + "\nsslmode=require":                        "line break",
		url + "?ssl=true&sslmode=disable":                "ssl contradicts sslmode",
		url + "?ssl=false&sslmode=require":               "ssl contradicts sslmode",
		url + "?ssl=true&useSSL=false":                   "ssl asks for TLS",
		url + "?ssl=maybe":                               `"ssl"`,
		url + "?sslmode=no-verify":                       "sslmode",
		url + "?sslaccept=strict":                        `"sslaccept"`,
		url + "?gssencmode=require":                      `"gssencmode"`,
		url + "?targetServerType=primary":                `"targetServerType"`,
		url + "?pool_timeout=5":                          `"pool_timeout"`,
		"postgres://me:a@s3cret@db.example/shop":         "%40",
		"postgres://me:12/s3cret@db.example/shop":        "%2F",
		"postgres://me:s3cret%zz@db.example/shop":        "escaping",
		"host=db.example password = s3cret port=x":       "port",
		"host=db.example password=my s3cret":             "escaping",
		"host=db.example password=my s3cret dbname=shop": "escaping",
		"Host=db.example;Username=me;Password=s3cret":    `"Host"`,
	} {
		_, err := parseDSN(text)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "s3cret", text)
	}
}
