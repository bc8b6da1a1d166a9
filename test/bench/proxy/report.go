package main

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"
)

// column is one figure of a trial.
type column struct {
	title, format string
	of            func(trial) float64
	// spread adds the lowest and the highest round to the median.
	spread bool
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func columns(sc scenario) []column {
	peak := column{"Peak memory, MiB", "%.1f", func(t trial) float64 { return float64(t.peak) / (1 << 20) }, false}
	if sc.checkpoint {
		return []column{
			{"p99 delay without, ms", "%.2f", func(t trial) float64 { return millis(t.streams.p99) }, true},
			{"p99 delay during, ms", "%.2f", func(t trial) float64 { return millis(t.saving.p99) }, true},
			{"Longest without, ms", "%.1f", func(t trial) float64 { return millis(t.streams.max) }, false},
			{"Longest during, ms", "%.1f", func(t trial) float64 { return millis(t.saving.max) }, false},
			{"Events a second during", "%.0f", func(t trial) float64 { return t.saving.rate }, false},
			{"Checkpoint, s", "%.1f", func(t trial) float64 { return t.saving.window.Seconds() }, false},
			peak,
		}
	}
	eventCPU := column{"CPU an event, µs", "%.1f", func(t trial) float64 { return micros(t.streams.eventCPU) }, true}
	if sc.hold {
		return []column{eventCPU, peak}
	}
	return []column{
		{"Events a second", "%.0f", func(t trial) float64 { return t.streams.rate }, false},
		eventCPU,
		{"Median delay, ms", "%.2f", func(t trial) float64 { return millis(t.streams.median) }, false},
		{"p99 delay, ms", "%.2f", func(t trial) float64 { return millis(t.streams.p99) }, true},
		{"First token, ms", "%.2f", func(t trial) float64 { return millis(t.firstToken) }, true},
		{"CPU a request, ms", "%.2f", func(t trial) float64 { return millis(t.requestCPU) }, false},
		peak,
		{"Idle memory, MiB", "%.1f", func(t trial) float64 { return float64(t.idle) / (1 << 20) }, false},
	}
}

func printHeading(s settings) {
	processor := runtime.GOARCH
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cores, err := fs.CPUInfo(); err == nil && len(cores) > 0 {
			processor = cmp.Or(cores[0].ModelName, processor)
		}
	}
	fmt.Printf("%d cores of %s, %s, the %s protocol over HTTP/1.1. Medians of %d rounds, with the lowest and highest in brackets.\n",
		runtime.NumCPU(), processor, runtime.Version(), s.protocol, s.rounds)
}

func printTable(sc scenario, peers []peer, trials [][]trial) {
	work := fmt.Sprintf("then %s requests, one at a time", humanize.IBytes(uint64(sc.requestBytes)))
	if sc.checkpoint {
		work = "without and during the first checkpoint of the Go distribution's tree"
	} else if sc.hold {
		work = "which the sidecar holds until they are whole"
	}
	fmt.Printf("\n%d streams at %d events a second each, %s:\n\n| Peer | Version |", sc.streams, sc.rate, work)
	figures := columns(sc)
	for _, c := range figures {
		fmt.Printf(" %s |", c.title)
	}
	fmt.Printf("\n|---|---|%s\n", strings.Repeat("--:|", len(figures)))
	for i, p := range peers {
		fmt.Printf("| %s | %s |", p.name, p.version)
		for _, c := range figures {
			fmt.Printf(" %s |", c.cell(trials[i]))
		}
		fmt.Println()
	}
}

func (c column) cell(trials []trial) string {
	var values []float64
	for _, t := range trials {
		values = append(values, c.of(t))
	}
	slices.Sort(values)
	n := len(values)
	median := (values[(n-1)/2] + values[n/2]) / 2
	switch {
	case values[n-1] == 0: // a direct connection has no process
		return ""
	case c.spread && n > 1:
		return fmt.Sprintf(c.format+" ("+c.format+"–"+c.format+")", median, values[0], values[n-1])
	}
	return fmt.Sprintf(c.format, median)
}
