package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// gcPercent lets the heap grow between collections by a quarter or, while those come fast, by
// half; and always to 10 MiB. No fixed GOGC does: most of a large heap is the workspace's
// tree, which is never garbage, and a small one would be collected at every other request.
func gcPercent(inUse uint64, sinceLast time.Duration) int {
	const smallest, most = 10 << 20, 300
	least := 25
	if sinceLast < 250*time.Millisecond {
		least = 50
	}
	return max(int(min(100*smallest/max(inUse, 1), 100+most))-100, least)
}

// paceGC applies gcPercent, now and after each collection. Last is when it did so before.
func paceGC(last time.Time) {
	parts := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(parts)
	var inUse uint64
	for _, part := range parts {
		inUse += part.Value.Uint64()
	}
	debug.SetGCPercent(gcPercent(inUse, time.Since(last)))
	runtime.AddCleanup(new(*byte), paceGC, time.Now())
}
