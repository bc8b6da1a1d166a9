package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// calmAfter is how long there must be no collection for them to count as rare.
const calmAfter = 250 * time.Millisecond

// gcPercent lets the heap grow between collections by a tenth or, while they come fast, by half;
// and always by 3 MiB, and to 10. No fixed GOGC does: most of a large heap is the workspace's
// tree, which is never garbage, and a small one would be collected at every other request.
func gcPercent(inUse uint64, fast bool) int {
	const room, smallest, most = 3 << 20, 10 << 20, 300
	percent := int(min(100*(max(inUse+room, smallest)-inUse)/max(inUse, 1), most))
	if fast {
		return max(percent, 50)
	}
	return max(percent, 10)
}

// paceGC applies gcPercent, now and after each collection. Calming is the last call's timer, or nil.
func paceGC(calming *time.Timer) {
	fast := calming != nil && calming.Stop()
	parts := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(parts)
	var inUse uint64
	for _, part := range parts {
		inUse += part.Value.Uint64()
	}
	debug.SetGCPercent(gcPercent(inUse, fast))
	// A large read ends with quick collections, and the next may be minutes away.
	runtime.AddCleanup(new(*byte), paceGC, time.AfterFunc(calmAfter, func() { debug.SetGCPercent(gcPercent(inUse, false)) }))
}
