package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
)

// scale gives each size of workspace a new run.
func (b *bench) scale() {
	sizes := []int{15_000, 300_000, 1_000_000}
	var files int
	var wait, commit time.Duration
	for i, count := range sizes {
		if count > b.largest {
			return
		}
		// Each tree lies within the next larger one.
		tree := b.generated
		for _, outer := range slices.Backward(sizes[i:]) {
			tree = filepath.Join(tree, fmt.Sprint("files-", outer))
		}
		generate(tree, files, count)
		files = count
		b.remove("work", "store", "state")
		check(os.Symlink(tree, b.path("work")))
		editTen := b.editor()
		letAge()

		name := humanize.Comma(int64(count)) + " files: "
		// Whoever read the files first would pay for a cold cache.
		measure(b.command("sh", "-c", "tar -cf - -C work . | wc -c"))
		compared := count == 300_000
		var tar time.Duration
		if compared {
			tar = b.otherFirstSaves(name)
		}
		a := b.startAgent(editTen)
		if took := a.checkpoint(); compared {
			row(name+"first save", took, "tar with zstd", tar, "1×")
		} else {
			loneRow(name+"first save", took, "")
		}
		a.work(5*b.rounds, runTool)
		if wait == 0 {
			wait, commit = median(a.waits), median(a.commits)
		}
		row(name+"a step's wait", median(a.waits), "15,000 files", wait, map[int]string{300_000: "2×", 1_000_000: "under 100 ms"}[count])
		loneRow(name+"the longest wait", quantile(a.waits, 1), "")
		row(name+"a step, until it is stored", median(a.commits), "15,000 files", commit, "")
		loneRow(name+"memory between steps", a.memory("VmRSS"), map[int]string{300_000: "80 MiB", 1_000_000: "200 MiB"}[count])
		editTen()
		loneRow(name+"a full scan", a.checkpoint(), "")
		loneRow(name+"peak memory", a.memory("VmHWM"), "")
		a.stop()
		if compared {
			a = b.startAgent(editTen)
			a.save() // waits for the read with which it starts
			a.work(10, runTool)
			loneRow(name+"memory between steps after a restart", a.memory("VmRSS"), "80 MiB")
			a.stop()
		}
	}
}

// otherFirstSaves returns the time that tar with zstd takes, and leaves the store empty.
func (b *bench) otherFirstSaves(name string) (tar time.Duration) {
	tar, _ = measure(b.tar("work.tar.zst"))
	create, _ := measure(b.create())
	row(name+"first save by a command", create, "tar with zstd", tar, "1×")
	b.remove("work.tar.zst", "store", "state")

	epoch := time.Now()
	model := tokenModel(epoch)
	defer model.Close()
	s := b.serve("--upstream", model.URL)
	delays := s.delaysDuring(epoch, func() { row(name+"first save that makes way for a stream", s.checkpoint(), "tar with zstd", tar, "") })
	loneRow(name+"a token's p99 delay meanwhile", quantile(delays, 0.99), "")
	s.stop()
	b.remove("store", "state")
	return tar
}

// generate writes source files of up to 2 KiB, 15 to a directory, unless an earlier run has.
func generate(tree string, from, to int) {
	path := func(n int) string { return fmt.Sprintf("%s/%d/%d/file%d.go", tree, n/1500, n/15, n) }
	if _, err := os.Stat(path(to - 1)); err == nil {
		return
	}
	random := rand.New(rand.NewPCG(1, uint64(from)))
	var content []byte
	for n := from; n < to; n++ {
		if n%15 == 0 {
			check(os.MkdirAll(filepath.Dir(path(n)), 0o755))
		}
		content = content[:0]
		for range 1 + random.IntN(80) {
			content = fmt.Appendf(content, "var name%d = call(%d)\n", random.IntN(1000), random.Uint32())
		}
		check(os.WriteFile(path(n), content, 0o644))
	}
}
