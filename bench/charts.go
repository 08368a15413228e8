package main

import (
	"errors"
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

var (
	ourColor  = color.RGBA{R: 0x2b, G: 0x7b, B: 0xba, A: 0xff}
	peerColor = color.Gray{Y: 0xb4}
)

// drawCharts writes up to three pictures for each server, with a panel for each case.
func drawCharts(cases []*benchCase, folder string) error {
	pictures := map[string][]*benchCase{}
	for _, c := range cases {
		group := throughput
		if c.stall != "" {
			group = allStalls
		} else if c.Scenario == overload {
			group = overload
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
	var panels [][]*plot.Plot
	bars := 0
	for _, c := range cases {
		panel, err := c.panel()
		if err != nil {
			return err
		}
		panels, bars = append(panels, []*plot.Plot{panel}), max(bars, len(c.Results))
	}
	image := vgimg.New(620, vg.Length(len(panels)*(80+18*bars)))
	tiles := draw.Tiles{Rows: len(panels), Cols: 1, PadY: 16, PadTop: 8, PadBottom: 8, PadLeft: 8, PadRight: 8}
	for i, row := range plot.Align(panels, tiles, draw.New(image)) {
		panels[i][0].Draw(row[0])
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = vgimg.PngCanvas{Canvas: image}.WriteTo(file)
	return errors.Join(err, file.Close())
}

// figure is the length of a contender's bar with its whiskers, and its label.
func (c *benchCase) figure(r *result) (value spread, label string) {
	switch {
	case c.stall != "":
		p99 := milliseconds(r.PastDeadline.P99)
		value, label = spread{p99, p99, p99}, fmt.Sprintf("%.1f", p99)
		if n := r.PastDeadline.Samples; n == 0 {
			label = "no samples"
		} else if n < enoughSamples {
			label += fmt.Sprintf(" (%d samples)", n)
		}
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
		bar.Horizontal, bar.XMin, bar.Color, bar.LineStyle.Width = true, y, peerColor, 0
		if r.ours {
			bar.Color = ourColor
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
	p.X.Min, p.X.Max = 0, 1.2*longest
	p.Y.Min, p.Y.Max = -0.5, float64(len(contenders))-0.5
	return p, nil
}
