// Package pace keeps background work from delaying the rest of the process.
//
// A container that uses up its CPU quota is frozen, streams and all, until the
// next period of 100 ms. And the runtime polls the network promptly only on an
// idle processor. So long work takes short rests whenever the process as a
// whole, with its streams and its collector, nears what it may use.
package pace

import (
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// Work may have to rest once it has gone on for this long.
	stint = 2 * time.Millisecond
	// A longer stint was spent waiting, not working.
	longestStint = 20 * time.Millisecond
	// allowance is the part of a CPU limit, or of a lone processor, that the process should use.
	allowance = 0.75
	// spare is how much of a processor should stay idle where there are several.
	spare = 0.9
	// assured is the part of its cores that work gets however busy the streams are.
	assured = 1.0 / 3
)

// Cores returns how much CPU the process should keep to. cgroup is the container's /sys/fs/cgroup.
func Cores(cgroup fs.FS, processors int) float64 {
	limit, err := fs.ReadFile(cgroup, "cpu.max")
	if err != nil {
		quota, _ := fs.ReadFile(cgroup, "cpu/cpu.cfs_quota_us")
		period, _ := fs.ReadFile(cgroup, "cpu/cpu.cfs_period_us")
		limit = slices.Concat(quota, period)
	}
	cores := max(float64(processors)-spare, allowance)
	var quota, period float64
	if _, err := fmt.Sscan(string(limit), &quota, &period); err == nil && quota > 0 && period > 0 {
		cores = min(cores, allowance*quota/period)
	}
	return cores
}

// ProcessCPU returns the time that all the threads of the process have run for.
func ProcessCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// A Pacer makes its callers rest, so that the process keeps to some cores.
// It is safe for concurrent use.
type Pacer struct {
	cores  func() float64
	cpu    func() time.Duration
	lifted atomic.Bool

	// mu is held during a rest, so that all the workers take it.
	mu              sync.Mutex
	sampled, rested time.Time
	used            time.Duration // what cpu said when it was last sampled
	owed            time.Duration // the rest that was then due
}

// New returns a Pacer that reads what the process may use from cores, and what it has used from cpu.
func New(cores func() float64, cpu func() time.Duration) *Pacer {
	now := time.Now()
	return &Pacer{cores: cores, cpu: cpu, sampled: now, rested: now, used: cpu()}
}

// Lift ends all pacing, for good.
func (p *Pacer) Lift() { p.lifted.Store(true) }

// Throttle is called between small pieces of work. p may be nil.
func (p *Pacer) Throttle() {
	if p == nil || p.lifted.Load() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	busy := time.Since(p.rested)
	if busy < stint {
		return
	}
	cores, used, now := p.cores(), p.cpu(), time.Now()
	owed := p.owed + time.Duration(float64(used-p.used)/cores) - now.Sub(p.sampled)
	longest := time.Duration(float64(min(busy, longestStint)) * (1/(assured*min(cores, 1)) - 1))
	// A little credit makes up for sleeps that overrun. More would allow a burst.
	p.owed, p.used, p.sampled = min(max(owed, -stint), longest), used, now
	time.Sleep(p.owed)
	p.rested = time.Now()
}

// Reader returns body with a rest before each read, which paces whoever copies, hashes or encrypts it.
func (p *Pacer) Reader(body *io.SectionReader) *io.SectionReader {
	return io.NewSectionReader(reader{p, body}, 0, body.Size())
}

type reader struct {
	pacer *Pacer
	body  io.ReaderAt
}

func (r reader) ReadAt(buf []byte, offset int64) (int, error) {
	r.pacer.Throttle()
	return r.body.ReadAt(buf, offset)
}
