package mysqlurl_test

import (
	"crypto/tls"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/internal/mysqlurl"
	"github.com/txbound/txbound/internal/testcert"
)

func TestEveryFormGivesTheSameConfiguration(t *testing.T) {
	for _, text := range []string{
		"me:s/e@cret@tcp(db)/shop",
		" MySQL://me:s%2Fe%40cret@db/shop\r\n",
		"mysql://me:s/e@cret@tcp(db:3306)/shop?x-migrations-table=versions&x-no-lock=true",
		"mysql2://me:s%2Fe@cret@db:3306/shop?reconnect=true",
		"mysql+pymysql://me:s%2Fe%40cret@db/shop?ssl_disabled=True",
		"mariadb://me:s%2Fe%40cret@db/shop?ssl-mode=DISABLED&",
		"jdbc:mysql://db/shop?user=me&password=s/e@cret&useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC",
	} {
		cfg, err := mysqlurl.Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, "me:s/e@cret@tcp(db:3306)/shop", cfg.FormatDSN(), text)
		assert.Nil(t, cfg.TLS, text)
	}

	cfg, err := mysqlurl.Parse("mysql://me@/shop?socket=/run/my.sock&loc=Europe/Paris&time_zone=%27UTC%27&SQL_MODE=ANSI&@myTenant=7&parseTime=true")
	require.NoError(t, err)
	assert.Equal(t, "me@unix(/run/my.sock)/shop?loc=Europe%2FParis&parseTime=true&time_zone=%27UTC%27&SQL_MODE=ANSI&@myTenant=7", cfg.FormatDSN())
}

// handshake reports whether cfg accepts a server that has the certificate in file.
func handshake(t *testing.T, cfg *mysql.Config, file string) bool {
	pair, err := tls.LoadX509KeyPair(file, file)
	require.NoError(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	server, err := listener.Accept()
	require.NoError(t, err)
	defer func() { _ = server.Close() }()
	go func() { _ = server.(*tls.Conn).Handshake() }()
	return tls.Client(conn, cfg.TLS).Handshake() == nil
}

func TestTLSIsAsStrictAsAskedFor(t *testing.T) {
	var files [2]string
	for i := range files {
		pem, err := testcert.SelfSigned()
		require.NoError(t, err)
		files[i] = filepath.Join(t.TempDir(), "cert.pem")
		require.NoError(t, os.WriteFile(files[i], []byte(pem), 0o600))
	}
	ours, other := files[0], files[1]
	require.NoError(t, mysql.RegisterTLSConfig("mine", &tls.Config{InsecureSkipVerify: true})) //nolint:gosec // a test

	// The certificate is signed by itself, for another name than the URL's.
	for query, accepted := range map[string]bool{
		"ssl-mode=REQUIRED": true, "sslmode=require": true, "useSSL=true&requireSSL=true": true, "sslaccept=accept_invalid_certs": true,
		"tls=skip-verify": true, "tls=mine": true, "tls=preferred&ssl-mode=required": true, `ssl={"rejectUnauthorized":false}`: true,
		"ssl-mode=VERIFY_CA&ssl-ca=" + ours: true, "ssl_ca=" + ours: true, "sslcert=" + ours: true, "ssl-cert=" + other + "&ssl-key=" + other: true,

		"ssl-ca=" + other: false, "ssl-mode=VERIFY_CA": false, "sslMode=VERIFY_IDENTITY&ssl-ca=" + ours: false, "sslaccept=strict": false,
		"ssl=true": false, "ssl": false, "tls=true": false, "TLS=true": false, `ssl={"rejectUnauthorized":true}`: false,
		"useSSL=true&verifyServerCertificate=true": false, "tls=custom&x-tls-ca=" + ours: false,
	} {
		for _, base := range []string{"mysql://me:secret@db/shop?", "me:secret@tcp(db)/shop?"} {
			cfg, err := mysqlurl.Parse(base + query)
			require.NoError(t, err, query)
			require.NotNil(t, cfg.TLS, query)
			assert.False(t, cfg.AllowFallbackToPlaintext, query)
			assert.Empty(t, cfg.Params, query)
			assert.Equal(t, accepted, handshake(t, cfg, ours), query)
		}
	}
}

func TestWhatCannotBeHonouredIsRefusedByNameWithoutThePassword(t *testing.T) {
	const base = "mysql://me:secret@db/shop?"
	for text, want := range map[string]string{
		base + "ssl-mode=sometimes":             `"ssl-mode" has a value`,
		base + "ssl=Amazon%20RDS":               `"ssl" has a value`,
		base + "ssl-mode=DISABLED&tls=true":     "turns TLS off",
		base + "ssl-ca=/absent.pem":             "ssl-ca",
		base + "sslidentity=client.p12":         `"sslidentity" is not supported`,
		base + "sslpassword=secret":             `"sslpassword" is not supported`,
		base + "enabledTLSProtocols=TLSv1.2":    `"enabledTLSProtocols" is not supported`,
		base + "zeroDateTimeBehavior=round":     `"zeroDateTimeBehavior" is not supported`,
		base + "connection_limit=5":             "WithPoolSize",
		base + "strict=true":                    `"strict" is not supported`,
		base + "parseTime=secret":               `"parseTime" has a value`,
		base + "tls=secret":                     "RegisterTLSConfig",
		"postgres://me:secret@db/shop":          "postgres://",
		"mysql+ssl://me:secret@db/shop":         "mysql+ssl://",
		"jdbc:mysql:loadbalance://a,b/shop":     "jdbc:mysql:loadbalance://",
		"mysql://me:secret@a,b/shop":            "several hosts",
		"mysql://me:secret#%@db/shop":           "percent-encode",
		"mysql://me:12/secret@db/shop":          "percent-encode",
		"mysql://me:p@secret?secret@db/shop":    "percent-encode",
		"me:secret@tcp(db)":                     "missing the slash",
		"me:secret/secret@tcp(db)":              "invalid DSN",
		"me:secret@db:3306/shop?parseTime=true": "invalid DSN",
	} {
		_, err := mysqlurl.Parse(text)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "secret", text)
	}
}

// FuzzURL checks that a URL gives back the account and database put into it.
func FuzzURL(f *testing.F) {
	f.Add("me", "p@ss/w:rd?#", "shop")
	f.Add("a@b", "@tcp(elsewhere)/", "my db/1")
	f.Add("", "", "")
	f.Fuzz(func(t *testing.T, user, password, database string) {
		name := strings.ReplaceAll(url.PathEscape(database), "@", "%40")
		cfg, err := mysqlurl.Parse("MySQL://" + url.UserPassword(user, password).String() + "@localhost:3307/" + name)
		require.NoError(t, err)
		require.Equal(t, []string{user, password, "localhost:3307", database}, []string{cfg.User, cfg.Passwd, cfg.Addr, cfg.DBName})

		_, _ = mysqlurl.Parse("mysql://" + user + password + database) // must not panic
	})
}
