package sqlscan_test

import (
	"flag"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"
)

var (
	seed   = flag.Uint64("seed", 1, "seed of the random texts sent to the servers")
	rounds = flag.Int("rounds", 300, "random texts for each server and dialect")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheServersAgreeWithTheCorpus(t *testing.T) {
	onEveryServer(t, func(t *testing.T, s *server) {
		for _, c := range enders {
			if c.on.has(s.index) {
				ended, err := s.try(t, c.sql)
				assert.True(t, ended, "%q is refused but harmless; the server said: %v", c.sql, err)
			}
		}
		for _, c := range lookAlikes {
			if c.on.has(s.index) {
				ended, err := s.try(t, c.sql)
				assert.False(t, ended, "%q is accepted but ends the transaction", c.sql)
				assert.NoError(t, err, c.sql)
			}
		}
		hidden := 0
		for _, c := range doubtful {
			if c.on.has(s.index) {
				if ended, _ := s.try(t, c.sql); ended {
					hidden++
				}
			}
		}
		assert.Equal(t, s.MySQL, hidden > 0, "only on MySQL can text hide a commit")
	})
}

func TestTheServersAgreeOnRandomText(t *testing.T) {
	onEveryServer(t, func(t *testing.T, s *server) {
		c := composer{rand.New(rand.NewPCG(*seed, uint64(s.index))), s.MySQL}
		var enders, lookAlikes int
		for range *rounds {
			text := c.text()
			info, refusal := s.Scan(text)
			ended, err := s.try(t, text)
			switch {
			case ended:
				enders++
				assert.True(t, refusal != nil || info.Opaque, "%q is accepted but ends the transaction", text)
			case err == nil:
				assert.NoError(t, refusal, "%q is refused but harmless", text)
				if strings.Contains(text, "COMMIT") {
					lookAlikes++
				}
			}
		}
		t.Logf("of %d texts, %d ended the transaction and %d only seemed to", *rounds, enders, lookAlikes)
		assert.Greater(t, enders, *rounds/20, "too few texts were valid to prove much")
		assert.Greater(t, lookAlikes, *rounds/20, "too few texts were valid to prove much")
	})
}

// A composer writes text whose strings and comments are full of what could close
// them early or late. It does not know which texts are valid; the server decides.
type composer struct {
	*rand.Rand
	mysql bool
}

func (c composer) pick(choices ...string) string { return choices[c.IntN(len(choices))] }

func (c composer) text() string {
	statements := make([]string, 1+c.IntN(3))
	for i := range statements {
		statements[i] = c.space() + c.statement() + c.space()
	}
	return strings.Join(statements, ";") + c.pick("", "", ";", "; -- '", "; -- */")
}

func (c composer) statement() string {
	switch c.IntN(10) {
	case 0:
		return c.pick("COMMIT", "commit", "RollBack")
	case 1:
		return "SAVEPOINT sp; ROLLBACK" + c.space() + c.pick(" WORK ", " ") + c.space() + c.pick("TO sp", "TO sp", "")
	case 2:
		if c.mysql {
			return "SET @a = " + c.literal() + c.space() + "," + c.space() + c.pick("", "@", "@@", "@@session.") + "autocommit = 1"
		}
		return "CREATE OR REPLACE PROCEDURE p() BEGIN " + c.space() + "ATOMIC SELECT " + c.literal() + ";" + c.space() + "END"
	case 3:
		if c.mysql {
			return "SELECT 1 AS " + c.enclose(c.pick("`", `"`))
		}
		return "SELECT 1 AS " + c.pick(c.enclose(`"`), "a$$", "a$a$")
	default:
		return "SELECT " + c.space() + c.literal()
	}
}

func (c composer) literal() string {
	if c.mysql {
		return c.pick("", "", "N", "_utf8mb4") + c.enclose(c.pick("'", "'", `"`))
	}
	return c.pick(
		c.enclose(c.pick("$$", "$a$")),
		c.pick("", "E", "e", "N", "text")+c.enclose("'"),
		c.pick("", "E")+c.enclose("'")+c.pick("\n", "\r", " -- '\n")+c.enclose("'"),
	)
}

func (c composer) enclose(quote string) string { return quote + "a" + c.noise() + quote }

func (c composer) space() string {
	switch c.IntN(12) {
	case 0:
		return "/*" + c.noise() + "*/"
	case 1:
		return c.pick("-- ", "-- ", "--", "#") + c.noise() + c.pick("\n", "\r\n", "\r")
	case 2:
		opener := c.pick("/*!", "/*!50000 ", "/*!80000 ", "/*!99999 ", "/*!100000 ", "/*M!", "/*M!999999 ", "/*+")
		return opener + c.pick("", c.space(), c.noise()) + "*/"
	default:
		return c.pick("", " ", "\n", "\t")
	}
}

func (c composer) noise() string {
	var b strings.Builder
	for range c.IntN(4) {
		b.WriteString(c.pick("; COMMIT; ", "; COMMIT; ", "; COMMIT; -- ", "; COMMIT; -- ", ";COMMIT;SELECT '",
			`\`, `\\`, `\'`, "'", "''", `"`, "`", "$$", "$a$", "/*", "*/", "/**/", "-- ", "#", "\n", "\r", "é"))
	}
	return b.String()
}
