package pace

import (
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
)

func TestShare(t *testing.T) {
	for name, c := range map[string]struct {
		files               map[string]string
		processors, workers int
		want                float64
	}{
		"no limit":               {map[string]string{"cpu.max": "max 100000\n"}, 2, 1, 1},
		"no limit, version 1":    {map[string]string{"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2, 1, 1},
		"one processor":          {nil, 1, 1, 0.75},
		"half a core":            {map[string]string{"cpu.max": "50000 100000\n"}, 2, 1, 0.375},
		"half a core, version 1": {map[string]string{"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2, 1, 0.375},
		"four cores":             {map[string]string{"cpu.max": "400000 100000\n"}, 4, 3, 1},
	} {
		cgroup := fstest.MapFS{}
		for path, content := range c.files {
			cgroup[path] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := Share(cgroup, c.processors, c.workers); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAPacerRestsInProportionToTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for share, want := range map[float64]time.Duration{0.25: 400 * time.Millisecond, 1: 100 * time.Millisecond} {
			p, began := Pacer{Share: share}, time.Now()
			p.Rest()
			for range 100 {
				time.Sleep(time.Millisecond)
				p.Rest()
			}
			if took := time.Since(began); took != want {
				t.Errorf("100 ms of work at a share of %v took %v", share, took)
			}
		}
	})
}
