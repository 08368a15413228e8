package load

import (
	"errors"
	"fmt"
	"image/color"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/txbound/txbound/bench/internal/generator"
	"github.com/txbound/txbound/bench/internal/picture"
)

func (c Curve) title() string {
	title := fmt.Sprintf("%s, %v budget", c.Name, c.Budget)
	if c.Capacity > 0 {
		title += fmt.Sprintf(", capacity %.0f/s", c.Capacity)
	}
	return title
}

// String returns a table with a row for each step.
func (c Curve) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s. Times are p50/p99/max in ms; a p99 needs 100 samples.\n", c.title())
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "offered/s\tthroughput/s\tgoodput/s\tlatency\tlock hold\tpool wait\tfailed\tlost\tunits")
	for _, s := range c.Steps {
		var units []string
		for _, outcome := range slices.Sorted(maps.Keys(s.Outcomes)) {
			units = append(units, fmt.Sprint(s.Outcomes[outcome], " ", outcome))
		}
		fmt.Fprintf(table, "%.0f\t%.0f\t%.0f\t%v\t%v\t%v\t%d/%d\t%d\t%s\n", s.Offered, s.Throughput, s.Goodput,
			s.Latency, s.LockHold, s.PoolWait, s.Failed, s.Calls, s.ConnectionsLost, strings.Join(units, ", "))
	}
	table.Flush()
	if i := slices.IndexFunc(c.Steps, func(s Step) bool { return s.Failed > 0 }); i >= 0 {
		fmt.Fprintf(&out, "First error, at %.0f/s: %v\n", c.Steps[i].Offered, c.Steps[i].FirstError)
	}
	if !c.observed() {
		fmt.Fprintln(&out, "No unit was seen. For lock times, open the DB with load.Instrument and pass each call's context on.")
	}
	return out.String()
}

func (c Curve) observed() bool {
	return slices.ContainsFunc(c.Steps, func(s Step) bool { return len(s.Outcomes) > 0 })
}

// Chart writes a PNG of throughput, goodput, latency and lock hold time against
// the offered load.
func (c Curve) Chart(path string) error {
	if len(c.Steps) == 0 {
		return errors.New("load: the curve has no steps to chart")
	}
	ms := generator.Milliseconds
	rates, ratesErr := c.panel("calls a second",
		series{"offered", color.Black, dashed, func(s Step) float64 { return s.Offered }},
		series{"throughput", picture.Gray, wide, func(s Step) float64 { return s.Throughput }},
		series{"goodput", picture.Blue, solid, func(s Step) float64 { return s.Goodput }})
	lines := []series{
		{"latency, p99", picture.Gray, dashed, func(s Step) float64 { return ms(s.Latency.P99) }},
		{"latency, p50", picture.Gray, solid, func(s Step) float64 { return ms(s.Latency.P50) }},
	}
	if c.observed() {
		lines = append(lines,
			series{"lock hold, p99", picture.Blue, dashed, func(s Step) float64 { return ms(s.LockHold.P99) }},
			series{"lock hold, p50", picture.Blue, solid, func(s Step) float64 { return ms(s.LockHold.P50) }})
	}
	times, timesErr := c.panel("ms", lines...)
	rates.Title.Text, rates.Title.Padding = c.title(), 6
	err := errors.Join(ratesErr, timesErr)
	if err == nil {
		err = picture.Save(path, 240, rates, times)
	}
	if err != nil {
		return fmt.Errorf("load: drawing the chart: %w", err)
	}
	return nil
}

// The widths of lines. A wide one still shows with another on top of it.
const dashed, solid, wide = 1, 2, 5

// A series is one line of a panel.
type series struct {
	name  string
	color color.Color
	width vg.Length
	value func(Step) float64
}

func (c Curve) panel(unit string, lines ...series) (*plot.Plot, error) {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = "calls offered a second", unit
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs, p.Legend.Padding = true, true, 8, 3
	var ticks plot.ConstantTicks
	for _, step := range c.Steps {
		ticks = append(ticks, plot.Tick{Value: step.Offered, Label: fmt.Sprintf("%.0f", step.Offered)})
	}
	p.X.Tick.Marker = ticks
	for _, s := range lines {
		var points plotter.XYs
		for _, step := range c.Steps {
			points = append(points, plotter.XY{X: step.Offered, Y: s.value(step)})
		}
		line, dots, err := plotter.NewLinePoints(points)
		if err != nil {
			return p, err
		}
		line.Color, line.Width, dots.Color, dots.Shape = s.color, s.width, s.color, draw.CircleGlyph{}
		if s.width == dashed {
			line.Dashes, dots.Radius = []vg.Length{4, 3}, 1.5
		}
		p.Add(line, dots)
		p.Legend.Add(s.name, line)
	}
	p.X.Min, p.Y.Min, p.Y.Max = 0, 0, 1.1*p.Y.Max
	return p, nil
}
