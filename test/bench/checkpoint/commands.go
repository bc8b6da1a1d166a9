package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"time"
)

func (b *bench) create() *exec.Cmd {
	return b.command(b.sidecar, "checkpoint", "create", "--workspace", "work")
}

// restoreExactly restores the newest generation, and checks it against the workspace.
func (b *bench) restoreExactly() (time.Duration, size) {
	b.remove("restored")
	took, peak := measure(b.command(b.sidecar, "checkpoint", "restore", "--workspace", "restored", "--state-dir", "other-state"))
	measure(b.command("diff", "-rq", "--no-dereference", "work", "restored"))
	return took, peak
}

// commands compares whole commands with restic's, at both tools' default settings.
func (b *bench) commands() {
	editTen := b.copyTree()
	var first, again, restore [2]samples
	saveBoth := func(into *[2]samples) {
		for i, cmd := range []*exec.Cmd{b.create(), b.command("restic", "backup", "--quiet", "work")} {
			store := []string{"store", "restic"}[i]
			before := b.stored(store)
			into[i].add(measure(cmd))
			into[i].sizes = append(into[i].sizes, b.stored(store)-before)
		}
	}
	for round := range b.rounds {
		b.remove("store", "state", "restic", "home")
		check(os.Mkdir(b.path("store"), 0o755))
		measure(b.command("restic", "init"))
		saveBoth(&first)
		for range 3 {
			editTen()
			saveBoth(&again)
		}
		// Nothing is deleted until the end: ext4 is slow to reuse the inodes that it has just freed.
		restore[0].add(b.restoreExactly())
		check(os.Rename(b.path("restored"), b.path(fmt.Sprint("restored-", round))))
		restore[1].add(measure(b.command("restic", "restore", "--quiet", "latest", "--target", fmt.Sprint("restic-", round))))
	}
	peak := func(i int) size { return slices.Max(slices.Concat(first[i].peaks, again[i].peaks, restore[i].peaks)) }
	row("First save", median(first[0].times), "restic", median(first[1].times), "2×")
	row("First save, stored", median(first[0].sizes), "restic", median(first[1].sizes), "")
	row("Restore", median(restore[0].times), "restic", median(restore[1].times), "2×")
	row("Save after ten edits", median(again[0].times), "restic", median(again[1].times), "5×")
	row("Save after ten edits, stored", median(again[0].sizes), "restic", median(again[1].sizes), "1×")
	row("Peak memory of these", peak(0), "restic", peak(1), "under 128 MiB")
}

// huge saves and restores one file of 5 GiB that cannot be compressed.
func (b *bench) huge() {
	check(os.Mkdir(b.path("work"), 0o755))
	f := must(os.Create(b.path("work/huge")))
	must(io.CopyN(f, rand.NewChaCha8([32]byte{}), 5<<30))
	check(f.Close())
	saveTime, savePeak := measure(b.create())
	restoreTime, restorePeak := b.restoreExactly()
	loneRow("A 5 GiB file: save", saveTime, "")
	loneRow("A 5 GiB file: restore", restoreTime, "")
	loneRow("A 5 GiB file: peak memory", max(savePeak, restorePeak), "under 128 MiB")

	b.remove("store", "state", "restored")
	s := b.serve()
	defer s.stop()
	s.checkpoint()
	loneRow("A 5 GiB file: peak memory of a running sidecar", s.memory("VmHWM"), "under 128 MiB")
}

// wide compares 150,000 small files with a tenth as many.
func (b *bench) wide() {
	var save, restore, step [2]time.Duration
	var peak [2]size
	top := b.dir
	defer func() { b.dir = top }()
	for i, count := range []int{150_000, 15_000} {
		b.dir = fmt.Sprint(top, "/", count)
		random := rand.New(rand.NewPCG(1, 1))
		for n := range count {
			dir := b.path(fmt.Sprintf("work/%d/%d", n/1500, n/15))
			check(os.MkdirAll(dir, 0o755))
			var content []byte
			for range 1 + random.IntN(80) {
				content = fmt.Appendf(content, "var name%d = call(%d)\n", random.IntN(1000), random.Uint32())
			}
			check(os.WriteFile(fmt.Sprintf("%s/file%d.go", dir, n), content, 0o644))
		}
		var restorePeak size
		save[i], peak[i] = measure(b.create())
		restore[i], restorePeak = b.restoreExactly()
		peak[i] = max(peak[i], restorePeak)
		step[i] = median(b.steps(b.editor(), 11))
	}
	const peer, target = "15,000 files", "0.1×"
	row("150,000 files: first save", save[0], peer, save[1], target)
	row("150,000 files: restore", restore[0], peer, restore[1], target)
	row("150,000 files: a step", step[0], peer, step[1], target)
	row("150,000 files: peak memory", peak[0], peer, peak[1], target)
}
