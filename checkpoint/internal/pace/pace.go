// Package pace keeps background work from delaying the rest of the process.
//
// A container that uses up its CPU quota is frozen, streams and all, until the
// next period of 100 ms. And a runtime with one processor polls the network
// only when that is idle. So long work takes short rests.
package pace

import (
	"fmt"
	"io/fs"
	"slices"
	"time"
)

const (
	// Work rests once it has gone on for this long.
	stint = 2 * time.Millisecond
	// A longer stint was spent waiting, not working.
	longestStint = 20 * time.Millisecond
	// allowance is the part of the available CPU that background work may take.
	allowance = 0.75
)

// Share returns the part of its time that each of some workers may be busy.
// cgroup is the container's /sys/fs/cgroup.
func Share(cgroup fs.FS, processors, workers int) float64 {
	limit, err := fs.ReadFile(cgroup, "cpu.max")
	if err != nil {
		quota, _ := fs.ReadFile(cgroup, "cpu/cpu.cfs_quota_us")
		period, _ := fs.ReadFile(cgroup, "cpu/cpu.cfs_period_us")
		limit = slices.Concat(quota, period)
	}
	share := 1.0
	if workers >= processors {
		share = allowance
	}
	var quota, period float64
	if _, err := fmt.Sscan(string(limit), &quota, &period); err == nil && quota > 0 && period > 0 {
		share = min(share, allowance*quota/period/float64(workers))
	}
	return share
}

// A Pacer holds one goroutine to a share of its time. With a Share of 0 or 1 it never rests.
type Pacer struct {
	Share float64
	since time.Time
}

// Rest is called between small pieces of work.
func (p *Pacer) Rest() {
	if p.Share <= 0 || p.Share >= 1 {
		return
	}
	if !p.since.IsZero() {
		busy := time.Since(p.since)
		if busy < stint {
			return
		}
		time.Sleep(time.Duration(float64(min(busy, longestStint)) * (1/p.Share - 1)))
	}
	p.since = time.Now()
}
