package proxy

import (
	"hash/maphash"
	"maps"
	"strings"
	"sync"
	"time"
)

const (
	outageMemory = time.Minute
	maxOutages   = 16 << 10
)

// outages remembers the requests whose budget was spent, so that an agent's
// own retries add to the sidecar's instead of multiplying them.
type outages struct {
	mu    sync.Mutex
	spent map[uint64]time.Time
	last  time.Time
}

// recent reports whether any budget was spent lately. If none was, a request need not be hashed.
func (o *outages) recent(now time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if now.Sub(o.last) > outageMemory {
		o.spent = nil
	}
	return len(o.spent) > 0
}

func (o *outages) has(key uint64, now time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	at, ok := o.spent[key]
	return ok && now.Sub(at) <= outageMemory
}

func (o *outages) add(key uint64, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.spent) >= maxOutages {
		maps.DeleteFunc(o.spent, func(_ uint64, at time.Time) bool { return now.Sub(at) > outageMemory })
		if len(o.spent) >= maxOutages/2 {
			o.spent = nil // forgetting costs each request one more budget, no more
		}
	}
	if o.spent == nil {
		o.spent = map[uint64]time.Time{}
	}
	o.spent[key], o.last = now, now
}

func (o *outages) remove(key uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.spent, key)
}

// outageKey is the same for two requests with the same route, address and body.
func (r *relay) outageKey() uint64 {
	var h maphash.Hash
	h.SetSeed(r.proxy.seed)
	for _, part := range []string{r.route.Name, r.original.Method, r.original.Path, r.original.Query} {
		_, _ = h.WriteString(part + "\x00")
	}
	before, after, _ := strings.Cut(r.request.JSON(), r.info.Volatile)
	_, _ = h.WriteString(before)
	_, _ = h.WriteString(after)
	return h.Sum64()
}
