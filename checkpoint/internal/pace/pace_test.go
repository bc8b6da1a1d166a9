package pace

import (
	"io"
	"math"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
)

func TestCores(t *testing.T) {
	for name, c := range map[string]struct {
		files      map[string]string
		processors int
		want       float64
	}{
		"no limit":               {map[string]string{"cpu.max": "max 100000\n"}, 2, 1.1},
		"no limit, version 1":    {map[string]string{"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2, 1.1},
		"one processor":          {nil, 1, 0.75},
		"half a core":            {map[string]string{"cpu.max": "50000 100000\n"}, 2, 0.375},
		"half a core, version 1": {map[string]string{"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2, 0.375},
		"four cores":             {map[string]string{"cpu.max": "400000 100000\n"}, 4, 3},
	} {
		cgroup := fstest.MapFS{}
		for path, content := range c.files {
			cgroup[path] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := Cores(cgroup, c.processors); math.Abs(got-c.want) > 1e-9 {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func fixed(cores float64) func() float64 { return func() float64 { return cores } }

// process has one worker, beside streams that use some cores all the time.
type process struct {
	began   time.Time
	streams float64
	worked  time.Duration
}

func (p *process) cpu() time.Duration {
	return p.worked + time.Duration(p.streams*float64(time.Since(p.began)))
}

// work does a second of it in small pieces, and checks how long that took.
func (p *process) work(t *testing.T, between func(), want time.Duration) {
	t.Helper()
	began := time.Now()
	for range 1000 {
		time.Sleep(time.Millisecond)
		p.worked += time.Millisecond
		between()
	}
	if took := time.Since(began); (took - want).Abs() > want/50 {
		t.Errorf("a second of work took %v, want %v", took, want)
	}
}

func TestWorkGetsWhatTheStreamsLeave(t *testing.T) {
	for name, c := range map[string]struct {
		cores, streams float64
		want           time.Duration
	}{
		"there is room for both":     {2, 0.5, time.Second},
		"a quarter of a core":        {0.25, 0, 4 * time.Second},
		"the streams take half":      {1, 0.5, 2 * time.Second},
		"the streams would take all": {1, 1.5, 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := &process{began: time.Now(), streams: c.streams}
				p.work(t, New(fixed(c.cores), p.cpu).Throttle, c.want)
			})
		})
	}
}

func TestAnIdleHourBuysNoBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &process{began: time.Now()}
		pacer := New(fixed(0.5), p.cpu)
		time.Sleep(time.Hour)
		p.work(t, pacer.Throttle, 2*time.Second)
	})
}

func TestABodyIsPacedUntilThePacerIsLifted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &process{began: time.Now()}
		pacer := New(fixed(0.5), p.cpu)
		body := pacer.Reader(io.NewSectionReader(strings.NewReader(strings.Repeat("pack", 2000)), 0, 8000))
		read := func() {
			piece := make([]byte, 4)
			if _, err := io.ReadFull(body, piece); err != nil || string(piece) != "pack" {
				t.Fatalf("read %q: %v", piece, err)
			}
		}
		p.work(t, read, 2*time.Second)
		pacer.Lift()
		p.work(t, read, time.Second)
	})
}
