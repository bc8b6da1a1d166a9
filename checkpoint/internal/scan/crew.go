package scan

import (
	"sync/atomic"
	"time"
)

// A crew counts the goroutines that are at work. How many may be changes as they go.
type crew struct {
	size    func() int
	working atomic.Int64
}

// join reports whether there was room for one more, who must then leave.
func (c *crew) join() bool {
	n := c.working.Load()
	return n < int64(c.size()) && c.working.CompareAndSwap(n, n+1)
}

func (c *crew) leave() { c.working.Add(-1) }

// makeWay is called between small pieces of work, and waits while there are too many workers.
func (c *crew) makeWay() {
	if n := c.working.Load(); n > int64(c.size()) && c.working.CompareAndSwap(n, n-1) {
		for !c.join() {
			time.Sleep(2 * time.Millisecond)
		}
	}
}

// await lends the caller's place to others until wait returns, which keeps a lopsided tree on all cores.
func (c *crew) await(wait func()) {
	c.leave()
	wait()
	c.working.Add(1)
}
