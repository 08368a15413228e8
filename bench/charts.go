package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"

	"github.com/txbound/txbound/bench/internal/generator"
	"github.com/txbound/txbound/bench/internal/picture"
)

// drawCharts writes a picture for each server and kind of scenario, with a panel for each case.
func drawCharts(cases []*benchCase, folder string) error {
	pictures := map[string][]*benchCase{}
	for _, c := range cases {
		group := c.Scenario
		switch {
		case c.stall != "":
			group = allStalls
		case c.Scenario == hotRow:
			group = throughput
		case c.Scenario == mixed:
			group = recovery
		}
		name := c.Server + "-" + group + ".png"
		pictures[name] = append(pictures[name], c)
	}
	for name, cases := range pictures {
		if err := drawPicture(cases, filepath.Join(folder, name)); err != nil {
			return fmt.Errorf("drawing %s: %w", name, err)
		}
	}
	return nil
}

func drawPicture(cases []*benchCase, path string) error {
	var panels []*plot.Plot
	bars := 0
	for _, c := range cases {
		panel, err := c.panel()
		if err != nil {
			return err
		}
		panels, bars = append(panels, panel), max(bars, len(c.Results))
	}
	return picture.Save(path, vg.Length(80+18*bars), panels...)
}

// figure is the length of a contender's bar with its whiskers, and its label.
func (c *benchCase) figure(r *result) (value spread, label string) {
	switch {
	case c.stall != "":
		p99 := generator.Milliseconds(r.PastDeadline.P99)
		value, label = spread{p99, p99, p99}, fmt.Sprintf("%.1f, worst %.1f", p99, generator.Milliseconds(r.PastDeadline.Max))
		if n := r.PastDeadline.Samples; n == 0 {
			label = "no samples"
		} else if n < generator.EnoughSamples {
			label += fmt.Sprintf(" (%d samples)", n)
		}
	case c.countsFailures():
		n := float64(r.Failed)
		value, label = spread{n, n, n}, fmt.Sprint(r.Failed, " of ", r.Transfers)
	case c.Scenario == overload:
		value, label = r.Goodput, fmt.Sprintf("%.0f", r.Goodput.Median)
	default:
		value, label = r.Throughput, fmt.Sprintf("%.0f", r.Throughput.Median)
	}
	if len(r.Crashes) > 0 {
		label += ", crashed"
	}
	return value, label
}

func (c *benchCase) panel() (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.Title.Padding = c.title(), 6
	switch {
	case c.stall != "":
		p.X.Label.Text = "locks held past the deadline or hang-up, p99 in ms (less is better)"
	case c.countsFailures():
		p.X.Label.Text = "transfers that failed (less is better)"
	case c.Scenario == singleRead:
		p.X.Label.Text = "reads a second (median and quartiles)"
	case c.Scenario == overload:
		p.X.Label.Text = fmt.Sprintf("commits in time a second, of %.0f offered (median and quartiles)", c.Rate)
	default:
		p.X.Label.Text = "commits a second (median and quartiles)"
	}

	var (
		contenders []string
		captions   plotter.XYLabels
		longest    = 1.0
	)
	for _, r := range slices.Backward(c.Results) {
		y := float64(len(contenders))
		value, label := c.figure(r)
		bar, barErr := plotter.NewBarChart(plotter.Values{value.Median}, 12)
		whisker, whiskerErr := plotter.NewLine(plotter.XYs{{X: value.Low, Y: y}, {X: value.High, Y: y}})
		if err := errors.Join(barErr, whiskerErr); err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.Color, bar.LineStyle.Width = true, y, picture.Gray, 0
		if r.ours {
			bar.Color = picture.Blue
		}
		p.Add(bar, whisker)
		contenders, longest = append(contenders, r.Contender), max(longest, value.High)
		captions.XYs, captions.Labels = append(captions.XYs, plotter.XY{X: value.High, Y: y}), append(captions.Labels, label)
	}
	labels, err := plotter.NewLabels(captions)
	if err != nil {
		return nil, err
	}
	labels.Offset = vg.Point{X: 4, Y: -3}
	p.Add(labels)
	p.NominalY(contenders...)
	p.X.Min, p.X.Max = 0, 1.3*longest
	p.Y.Min, p.Y.Max = -0.5, float64(len(contenders))-0.5
	return p, nil
}
