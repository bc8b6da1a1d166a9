package main

import (
	"errors"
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

// tar syncs its archive, as the sidecar does what it stores.
func (b *bench) tar(archive string) *exec.Cmd {
	return b.command("sh", "-c", `tar --zstd -cf "$0" -C work . && sync "$0"`, archive)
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
	row("First save", median(first[0].times), "restic", median(first[1].times), "0.5×")
	row("First save, stored", median(first[0].sizes), "restic", median(first[1].sizes), "")
	row("Restore", median(restore[0].times), "restic", median(restore[1].times), "0.5×")
	row("Save after ten edits", median(again[0].times), "restic", median(again[1].times), "0.2×")
	row("Save after ten edits, stored", median(again[0].sizes), "restic", median(again[1].sizes), "1×")
	row("Peak memory of these", peak(0), "restic", peak(1), "under 128 MiB")
}

// encrypted compares a first save and a restore under a key with tar and zstd, and with no key.
func (b *bench) encrypted() {
	b.copyTree()
	measure(b.command(b.sidecar, "keygen", "-o", "key"))
	const sealed, plain, tar = 0, 1, 2
	var save, restore [3]samples
	var stored [3]size
	for round := range b.rounds {
		for turn := range 3 {
			i := (round + turn) % 3
			// Nothing is deleted until the end: ext4 is slow to reuse the inodes that it has just freed.
			store, target := fmt.Sprint("store-", round, i), fmt.Sprint("restored-", round, i)
			check(errors.Join(os.Mkdir(b.path(store), 0o755), os.Mkdir(b.path(target), 0o755)))
			flags := []string{"--store", store}
			if i == sealed {
				flags = append(flags, "--store-key-file", "key")
			}
			if i == tar {
				save[i].run(b.tar(store + "/work.tar.zst"))
				restore[i].run(b.command("tar", "--zstd", "-xf", store+"/work.tar.zst", "-C", target))
			} else {
				save[i].run(b.command(b.sidecar, append([]string{"checkpoint", "create", "--workspace", "work"}, flags...)...))
				restore[i].run(b.command(b.sidecar, append([]string{"checkpoint", "restore", "--workspace", target}, flags...)...))
			}
			if stored[i] = b.stored(store); round == 0 {
				measure(b.command("diff", "-rq", "--no-dereference", "work", target))
			}
		}
	}
	for i, costs := range [][3]samples{save, restore} {
		work := []string{"Encrypted first save", "Encrypted restore"}[i]
		row(work, median(costs[sealed].times), "tar with zstd", median(costs[tar].times), "1×")
		row(work, median(costs[sealed].times), "no key", median(costs[plain].times), "1.1×")
		row(work+", CPU", median(costs[sealed].cpu), "tar with zstd", median(costs[tar].cpu), "")
		row(work+", CPU", median(costs[sealed].cpu), "no key", median(costs[plain].cpu), "1.1×")
	}
	row("Encrypted first save, stored", stored[sealed], "tar with zstd", stored[tar], "")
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
