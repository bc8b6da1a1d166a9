package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// gcPercent lets the heap grow by a quarter between collections, and by at least 6 MiB.
// No fixed GOGC does: most of a large heap is the workspace's tree, which is never
// garbage, and a small one would be collected at every other request.
func gcPercent(inUse uint64) int {
	const least, most, room = 25, 200, 6 << 20
	return int(min(max(100*room/max(inUse, 1), least), most))
}

// paceGC applies gcPercent, now and after each collection.
func paceGC() {
	parts := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(parts)
	var inUse uint64
	for _, part := range parts {
		inUse += part.Value.Uint64()
	}
	debug.SetGCPercent(gcPercent(inUse))
	runtime.AddCleanup(new(*byte), func(struct{}) { paceGC() }, struct{}{})
}
