package httpbudget

import (
	"math/big"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// FuzzParse compares parse with the header's grammar and exact arithmetic.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"", "0", "250", "-1", "-", "+1", "007", " 5\t", "5, 3", "5,", "1.5", "1e3", "٣", "\xff",
		"9223372036854", "9223372036855", "18446744073709551617", "-99999999999999999999",
	} {
		f.Add(seed)
	}
	grammar := regexp.MustCompile(`^[ \t]*-?[0-9]+[ \t]*(,[ \t]*-?[0-9]+[ \t]*)*$`)
	f.Fuzz(func(t *testing.T, line string) {
		got, ok := parse([]string{line})
		require.Equal(t, grammar.MatchString(line), ok)

		values := strings.Split(line, ",")
		apart, okApart := parse(values)
		require.Equal(t, ok, okApart)
		require.Equal(t, got, apart)
		if !ok {
			return
		}
		want := big.NewInt(unlimited.Milliseconds())
		for _, value := range values {
			if n, _ := new(big.Int).SetString(strings.TrimSpace(value), 10); n.Cmp(want) < 0 {
				want = n
			}
		}
		if want.Sign() < 0 {
			want.SetInt64(0)
		}
		require.Equal(t, time.Duration(want.Int64())*time.Millisecond, got)
	})
}
