package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// gcPercent lets the heap grow between collections by half or, while those are rare, by a
// quarter; and always by 6 MiB. No fixed GOGC does: most of a large heap is the workspace's
// tree, which is never garbage, and a small one would be collected at every other request.
func gcPercent(inUse uint64, sinceLast time.Duration) int {
	const room, most = 6 << 20, 200
	least := uint64(25)
	if sinceLast < 500*time.Millisecond {
		least = 50
	}
	return int(min(max(100*room/max(inUse, 1), least), most))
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
