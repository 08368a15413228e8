// Package picture writes charts to a file.
package picture

import (
	"errors"
	"image/color"
	"os"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

// The colours of what a chart is about, and of what it is compared with.
var (
	Blue = color.RGBA{R: 0x2b, G: 0x7b, B: 0xba, A: 0xff}
	Gray = color.Gray{Y: 0xb4}
)

// Save writes a PNG with the panels one above another, each of the given height.
func Save(path string, height vg.Length, panels ...*plot.Plot) error {
	var rows [][]*plot.Plot
	for _, panel := range panels {
		rows = append(rows, []*plot.Plot{panel})
	}
	image := vgimg.New(620, vg.Length(len(panels))*height)
	tiles := draw.Tiles{Rows: len(panels), Cols: 1, PadY: 16, PadTop: 8, PadBottom: 8, PadLeft: 8, PadRight: 8}
	for i, row := range plot.Align(rows, tiles, draw.New(image)) {
		panels[i].Draw(row[0])
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = vgimg.PngCanvas{Canvas: image}.WriteTo(file)
	return errors.Join(err, file.Close())
}
