package main

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestTheCollectorsPaceFollowsTheHeap(t *testing.T) {
	until := func(want string, meanwhile func(), reached func(percent uint64) bool) {
		t.Helper()
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for range 1000 {
			meanwhile()
			if metrics.Read(percent); reached(percent[0].Value.Uint64()) {
				return
			}
			time.Sleep(10 * time.Millisecond)
		}
		t.Fatalf("the pace stays at %d%%; want %s", percent[0].Value.Uint64(), want)
	}
	paceGC(nil)
	tree := make([]byte, 64<<20)
	until("50% for a large heap", runtime.GC, func(percent uint64) bool { return percent == 50 })
	until("10% once collections have stopped", func() {}, func(percent uint64) bool { return percent == 10 })
	runtime.KeepAlive(tree)
	until("more for a small one", runtime.GC, func(percent uint64) bool { return percent > 50 })
}

func TestASmallHeapHasRoomForManyLargeRequests(t *testing.T) {
	if percent := gcPercent(4<<20, false); percent != 150 {
		t.Errorf("a heap of 4 MiB may grow by %d%%; want it to reach 10", percent)
	}
}
