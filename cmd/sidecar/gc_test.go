package main

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestTheCollectorsPaceFollowsTheHeap(t *testing.T) {
	collectUntil := func(want string, reached func(percent uint64) bool) {
		t.Helper()
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for range 1000 {
			runtime.GC()
			if metrics.Read(percent); reached(percent[0].Value.Uint64()) {
				return
			}
			time.Sleep(10 * time.Millisecond)
		}
		t.Fatalf("the pace stays at %d%%; want %s", percent[0].Value.Uint64(), want)
	}
	paceGC()
	tree := make([]byte, 64<<20)
	collectUntil("25% for a large heap", func(percent uint64) bool { return percent == 25 })
	runtime.KeepAlive(tree)
	collectUntil("more for a small one", func(percent uint64) bool { return percent > 25 })
}
