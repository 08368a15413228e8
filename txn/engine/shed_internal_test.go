package engine

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDistinctNamesDoNotGrowTheHistoriesWithoutBound(t *testing.T) {
	var l load
	most := 0
	for i := range 10 * maxNames {
		l.record(strconv.Itoa(i), time.Millisecond, time.Now())
		l.need("only asked for " + strconv.Itoa(i))
		most = max(most, len(l.names))
	}
	assert.Equal(t, maxNames, most)
}
