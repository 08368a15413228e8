package generator

import (
	"fmt"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// EnoughSamples is the fewest from which a p99 is more than the maximum.
const EnoughSamples = 100

// A Distribution sums up durations, to three digits.
type Distribution struct {
	Samples       int64
	P50, P99, Max time.Duration
}

// String gives p50/p99/max in milliseconds.
func (d Distribution) String() string {
	if d.Samples == 0 {
		return "-"
	}
	p99 := "-"
	if d.Samples >= EnoughSamples {
		p99 = fmt.Sprintf("%.1f", Milliseconds(d.P99))
	}
	return fmt.Sprintf("%.1f/%s/%.1f", Milliseconds(d.P50), p99, Milliseconds(d.Max))
}

// A Histogram collects durations in fixed space. Its zero value is empty.
type Histogram struct{ microseconds *hdrhistogram.Histogram }

// Add takes in samples. One that is negative counts as zero.
func (h *Histogram) Add(samples ...time.Duration) {
	if h.microseconds == nil {
		h.microseconds = hdrhistogram.New(1, time.Hour.Microseconds(), 3)
	}
	for _, sample := range samples {
		_ = h.microseconds.RecordValue(min(max(sample, 0), time.Hour).Microseconds()) // It is in range.
	}
}

// Distribution sums up the samples so far.
func (h *Histogram) Distribution() Distribution {
	if h.microseconds == nil {
		return Distribution{}
	}
	at := func(percentile float64) time.Duration {
		return time.Duration(h.microseconds.ValueAtPercentile(percentile)) * time.Microsecond
	}
	return Distribution{Samples: h.microseconds.TotalCount(), P50: at(50), P99: at(99), Max: at(100)}
}

// Milliseconds is d as a number to print or plot.
func Milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
