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
	paceGC(time.Time{})
	tree := make([]byte, 64<<20)
	collectUntil("50% for a large heap", func(percent uint64) bool { return percent == 50 })
	runtime.KeepAlive(tree)
	collectUntil("more for a small one", func(percent uint64) bool { return percent > 50 })
}

func TestALargeHeapKeepsLessGarbageOnlyWhileCollectionsAreRare(t *testing.T) {
	if rare, frequent := gcPercent(80<<20, time.Minute), gcPercent(80<<20, 50*time.Millisecond); rare != 25 || frequent != 50 {
		t.Errorf("the pace is %d%% when they are rare, and %d%% when they are frequent", rare, frequent)
	}
}
