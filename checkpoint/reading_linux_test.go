package checkpoint_test

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"agent-sidecar/checkpoint"
)

func TestASaveLeavesAccessTimesAlone(t *testing.T) {
	f := newFixture(t, files{"dir/a": "a"})
	long := time.Unix(1e9, 0)
	for _, name := range []string{"dir/a", "dir"} {
		check(t, os.Chtimes(f.path(name), long, time.Time{}))
	}
	f.save()
	for _, name := range []string{"dir/a", "dir"} {
		wantEqual(t, "the access time of "+name, must(os.Stat(f.path(name))).Sys().(*syscall.Stat_t).Atim.Nano(), long.UnixNano())
	}
}

func TestAReadLeavesAProcessorIdleOnlyWhileTokensFlow(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		for i := range 60 {
			f.write(files{fmt.Sprint(i): noise(uint64(i), 10)})
		}
		// A stream lasts from the 20th file to the 40th.
		var read, atWork atomic.Int64
		var together [61]bool
		f.opts.Streaming = func() bool { return read.Load()/20 == 1 }
		must(f.saver().Read(t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerStep, Progress: func(int64, int64) {
			together[read.Add(1)] = atWork.Add(1) > 1
			time.Sleep(time.Second)
			atWork.Add(-1)
		}}))
		inPairs := func(files []bool) bool { return slices.Contains(files, true) }
		wantEqual(t, "two workers before, during and after the stream",
			[]bool{inPairs(together[:20]), inPairs(together[23:40]), inPairs(together[40:])}, []bool{true, false, true})
	})
}
