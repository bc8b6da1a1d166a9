package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// gcPercent lets the heap grow between collections by a quarter and at least by 3 MiB, or by
// twice that while they come fast. No fixed GOGC does: most of a large heap is the workspace's
// tree, which is never garbage, and a small one would be collected at every other request.
func gcPercent(inUse uint64, sinceLast time.Duration) int {
	const room, least, most = 3 << 20, 25, 100
	percent := int(min(max(100*room/max(inUse, 1), least), most))
	if sinceLast < 250*time.Millisecond {
		return 2 * percent
	}
	return percent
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
