package torture

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
)

// A table counts events by row and column. It is safe for concurrent use.
type table struct {
	mu     sync.Mutex
	counts map[cell]int
}

type cell struct{ row, column string }

func (t *table) add(row, column string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = make(map[cell]int)
	}
	t.counts[cell{row, column}]++
}

func (t *table) get(row, column string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[cell{row, column}]
}

func (t *table) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	rows, totals := map[string]bool{}, map[string]int{}
	for c, n := range t.counts {
		rows[c.row] = true
		totals[c.column] += n
	}
	columns := slices.Sorted(maps.Keys(totals))

	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', tabwriter.AlignRight)
	line := func(name string, value func(column string) string) {
		fmt.Fprint(w, name, "\t")
		for _, column := range columns {
			fmt.Fprint(w, value(column), "\t")
		}
		fmt.Fprintln(w)
	}
	line("", func(column string) string { return column })
	for _, row := range slices.Sorted(maps.Keys(rows)) {
		line(row, func(column string) string { return fmt.Sprint(t.counts[cell{row, column}]) })
	}
	line("all", func(column string) string { return fmt.Sprint(totals[column]) })
	_ = w.Flush() // a Builder does not fail
	return b.String()
}
