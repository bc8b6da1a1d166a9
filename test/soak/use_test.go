//go:build linux

package soak_test

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"agent-sidecar/internal/testkit/sidecartest"
)

const mib = 1 << 20

const (
	// After one wave of requests, most of what is kept on purpose has reached its bound:
	// the metrics' series, the turns that are still open, and the runtime's own tables.
	waveSize = 50_000
	// maxJoinedBytes is the bound of the rest: the stored responses that were joined.
	maxJoinedBytes = 32 * mib
)

// slack returns the memory that a wave may add, in which so many bytes of joined text were kept.
func slack(first bool, joined int) use {
	u := use{heap: 2 * mib, resident: 16 * mib}
	if first { // what is kept lies scattered over the heap of the busiest moment, so more agents leave more resident
		u = use{heap: 16 * mib, resident: 36*mib + *agents*mib/16}
	}
	// The text is kept with its escapes and its ids, and the collector lets the heap grow to twice what is live.
	return use{heap: u.heap + 2*joined, resident: u.resident + 4*joined}
}

// metrics is a page of /metrics.
type metrics string

func scrape(t *testing.T, sidecar *sidecartest.Sidecar) metrics {
	t.Helper()
	status, page := sidecar.Admin("/metrics")
	if status != http.StatusOK {
		t.Fatalf("/metrics: %d %s", status, page)
	}
	return metrics(page)
}

// sum adds up the series of a metric that have all the labels.
func (m metrics) sum(name string, labels ...string) int {
	total := 0.0
	for line := range strings.Lines(string(m)) {
		lacks := func(label string) bool { return !strings.Contains(line, label) }
		if (strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{")) && !slices.ContainsFunc(labels, lacks) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			total += value
		}
	}
	return int(total)
}

// use is what the sidecar's process holds.
type use struct {
	goroutines, descriptors int
	heap, resident, peak    int
}

func (u use) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, %.1f MiB of live heap, %.1f MiB resident (peak %.1f)",
		u.goroutines, u.descriptors, float64(u.heap)/mib, float64(u.resident)/mib, float64(u.peak)/mib)
}

// settledUse returns the least of a few readings.
func settledUse(t *testing.T, sidecar *sidecartest.Sidecar) use {
	t.Helper()
	const heapGoal = "go_memstats_next_gc_bytes"
	u := use{goroutines: math.MaxInt, heap: math.MaxInt}
	m := scrape(t, sidecar)
	if m.sum("go_goroutines") == 0 || m.sum(heapGoal) == 0 {
		t.Fatal("/metrics has no figures of the runtime")
	}
	for range 3 {
		// A scrape's own megabytes stay pooled for two collections, so other garbage must cause those.
		makeGarbage(t, sidecar, 2*m.sum(heapGoal))
		m = scrape(t, sidecar)
		live := m.sum(heapGoal) * 100 / (100 + m.sum("go_gc_gogc_percent")) // what the last collection left
		u.goroutines, u.heap = min(u.goroutines, m.sum("go_goroutines")), min(u.heap, live)
	}

	proc, err := procfs.NewProc(sidecar.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	status, err := proc.NewStatus()
	if err != nil {
		t.Fatal(err)
	}
	u.resident, u.peak = int(status.VmRSS), int(status.VmHWM)
	if u.descriptors, err = proc.FileDescriptorsLen(); err != nil {
		t.Fatal(err)
	}
	return u
}

// makeGarbage has the sidecar read so many bytes that it does not keep.
func makeGarbage(t *testing.T, sidecar *sidecartest.Sidecar, size int) {
	t.Helper()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	report := strings.Repeat(" ", 64<<10) + `{"state":"idle"}`
	for range size / len(report) {
		resp, err := client.Post(sidecar.URL+"/_sidecar/agent-state", "application/json", strings.NewReader(report))
		if err != nil {
			t.Fatal(err)
		}
		_ = resp.Body.Close()
	}
}

// returnsTo waits for the sidecar to be back at its baseline. Too much memory is only
// returned as an error, since the waves that follow show whether it goes on growing.
func returnsTo(t *testing.T, sidecar *sidecartest.Sidecar, base, slack use) (now use, grown error) {
	t.Helper()
	for deadline := time.Now().Add(sidecartest.Patience); ; time.Sleep(50 * time.Millisecond) {
		now = settledUse(t, sidecar)
		const scraping = 2 // a scrape counts its own workers, of which there are one to three
		leaked := now.goroutines > base.goroutines+scraping || now.descriptors > base.descriptors
		if !leaked && now.heap <= base.heap+slack.heap && now.resident <= base.resident+slack.resident {
			return now, nil
		}
		if time.Now().Before(deadline) {
			continue
		}
		grown = fmt.Errorf("the sidecar began with %v, and still has %v", base, now)
		if leaked {
			_ = sidecar.Process.Signal(syscall.SIGQUIT)
			sidecar.Wait()
			_, stacks, _ := strings.Cut(sidecar.Log(), "SIGQUIT")
			t.Fatalf("%v\n%.100000s", grown, stacks)
		}
		return now, grown
	}
}
