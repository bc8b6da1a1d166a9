package checkpoint_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"agent-sidecar/checkpoint"
)

func TestHolesAreNeitherReadNorCounted(t *testing.T) {
	const size = 21 << 30
	islands := map[int64]string{5: "near the start", 3<<20 + 1: noise(1, 300_000), 4 << 20: "close by", 9 << 30: noise(2, 1<<20+7)}
	f := newFixture(t, files{"empty": "", "image": ""})
	f.opts.MaxSize = 8 << 20
	image := must(os.OpenFile(f.path("image"), os.O_WRONLY, 0))
	defer image.Close()
	for offset, data := range islands {
		must(image.WriteAt([]byte(data), offset))
	}
	check(t, image.Truncate(size+3))
	check(t, os.Truncate(f.path("empty"), size))
	if read, _ := f.save(); read.BytesRead > 6<<20 || read.Bytes != 2*size+3 {
		t.Errorf("got %+v", read)
	}

	next := f.otherPod(nil)
	for range 2 {
		must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: next.opts.Workspace, Overwrite: true}))
	}
	restored := must(os.Open(next.path("image")))
	defer restored.Close()
	for offset, data := range islands {
		got := make([]byte, len(data)+2)
		must(restored.ReadAt(got, offset-1))
		wantEqual(t, fmt.Sprint("the data at ", offset), string(got) == "\x00"+data+"\x00", true)
	}
	next.opts.MaxSize = 2 << 20
	_, uploaded := next.save()
	wantEqual(t, "the size after a restore", uploaded.Generation.Bytes, 2*size+3)

	check(t, os.Truncate(f.path("empty"), 5<<40))
	_, _, err := f.trySave(checkpoint.ReadOptions{})
	wantErrorOf(t, err, checkpoint.ErrTooLarge, "holes", "4.0 TiB")
}

func TestWritesThroughAMappingAreSaved(t *testing.T) { testMappedWrites(t, workDir(t)) }

func testMappedWrites(t *testing.T, workspace string) {
	f := newFixture(t, nil)
	f.opts.Workspace, f.opts.ChangeHints = workspace, true
	var mappings [][]byte
	for name, size := range map[string]int{"small": 5000, "large": 5 << 20} {
		f.write(files{name: noise(1, size)})
		file := must(os.OpenFile(f.path(name), os.O_RDWR, 0))
		mapped := must(syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED))
		check(t, file.Close())
		mappings = append(mappings, mapped)
	}
	write := func() {
		for _, mapped := range mappings {
			mapped[100]++
		}
		letStampsSettle()
	}
	saver := f.saver()
	for _, trigger := range []checkpoint.Trigger{checkpoint.TriggerStep, checkpoint.TriggerTimer, checkpoint.TriggerRequest, checkpoint.TriggerFinal} {
		write()
		f.step(saver)
		write()
		_, _, err := saver.Save(t.Context(), checkpoint.ReadOptions{Trigger: trigger})
		check(t, err)
		f.wantGeneration(0, f.tree())
	}
	check(t, saver.Close())

	// The writer has gone by the time of the next save.
	write()
	for _, mapped := range mappings {
		check(t, syscall.Munmap(mapped))
	}
	f.save()
	f.wantGeneration(0, f.tree())
}
