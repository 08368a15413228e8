package mysqlx

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzURL checks that a URL gives back the account and database put into it.
func FuzzURL(f *testing.F) {
	f.Add("me", "p@ss/w:rd?#", "shop")
	f.Add("a@b", "@tcp(elsewhere)/", "my db/1")
	f.Add("", "", "")
	f.Fuzz(func(t *testing.T, user, password, database string) {
		link := url.URL{Scheme: "MySQL", User: url.UserPassword(user, password), Host: "localhost:3307", Path: "/" + database}
		cfg, err := parseDSN(link.String())
		require.NoError(t, err)
		require.Equal(t, []string{user, password, "localhost:3307", database}, []string{cfg.User, cfg.Passwd, cfg.Addr, cfg.DBName})

		_, _ = parseDSN("mysql://" + user + password + database) // must not panic
	})
}
