package checkpoint_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
)

// hintedSaver has read the workspace once. Every file of a test is recent, so
// that is no reason for it to look at one.
func (f *fixture) hintedSaver() *checkpoint.Saver {
	f.t.Helper()
	f.opts.ChangeHints = true
	s := f.saver()
	s.Hints().Recent, s.Hints().MinEntries = 0, 0
	letStampsSettle()
	read, _ := f.step(s)
	check(f.t, read.Hints.Stopped)
	return s
}

// wantStep takes a step that must save all that has changed, and returns its report.
func (f *fixture) wantStep(s *checkpoint.Saver, hinted bool) checkpoint.HintReport {
	f.t.Helper()
	letStampsSettle()
	read, _ := f.step(s)
	f.wantGeneration(0, f.tree())
	wantEqual(f.t, "hints used", read.Hints.Used, hinted)
	return read.Hints
}

func manyFiles() files {
	tree := files{}
	for i := range 200 {
		tree[fmt.Sprintf("d%d/e%d/f%d", i/50, i/10, i)] = strconv.Itoa(i)
	}
	return tree
}

// mapFile returns a file's content, to write to until unmap is called.
func mapFile(t *testing.T, path string) (mapped []byte, unmap func()) {
	file := must(os.OpenFile(path, os.O_RDWR, 0))
	defer file.Close()
	mapped = must(syscall.Mmap(int(file.Fd()), 0, int(must(file.Stat()).Size()), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED))
	return mapped, func() { check(t, syscall.Munmap(mapped)) }
}

func TestAStepLooksOnlyAtWhatChanged(t *testing.T) {
	f := newFixture(t, manyFiles())
	s := f.hintedSaver()
	f.write(files{"d1/e7/f71": "edited"})
	wantEqual(t, "paths examined", f.wantStep(s, true).Examined, 3)
	wantEqual(t, "paths examined with no change", f.wantStep(s, true).Examined, 0)

	for _, trigger := range []checkpoint.Trigger{checkpoint.TriggerTimer, checkpoint.TriggerRequest, checkpoint.TriggerFinal, checkpoint.TriggerManual} {
		read := must(s.Read(t.Context(), checkpoint.ReadOptions{Trigger: trigger})).Result
		wantEqual(t, string(trigger), read.Hints, checkpoint.HintReport{Examined: 224})
	}
}

func TestAStepOfASmallWorkspaceNeedsNoEvent(t *testing.T) {
	f := newFixture(t, manyFiles())
	f.opts.ChangeHints = true
	s := f.saver()
	s.Hints().Recent = 0
	f.wantStep(s, false)
	for i, dir := range []string{workDir(t), f.opts.Workspace} {
		check(t, os.Link(f.path(fmt.Sprint("d0/e0/f", i)), dir+"/link"))
		check(t, os.WriteFile(dir+"/link", []byte("through a name that comes and goes"), 0o644))
		check(t, os.Remove(dir+"/link"))
		f.wantStep(s, false)
	}
}

func TestAFullScanSavesAndReportsWhatTheHintsMissed(t *testing.T) {
	f := newFixture(t, manyFiles())
	s := f.hintedSaver()
	// No watched directory hears of a link that is made elsewhere, or of a write through it.
	outside := workDir(t) + "/link"
	check(t, os.Link(f.path("d0/e0/f3"), outside))
	check(t, os.WriteFile(outside, []byte("unseen"), 0o644))
	_, uploaded := f.step(s)
	wantEqual(t, "the step saw nothing", uploaded.Unchanged, true)

	f.write(files{"d1/e5/f50": "this one has an event"})
	read, _, err := s.Save(t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerTimer})
	check(t, err)
	f.wantGeneration(0, f.tree())
	wantEqual(t, "missed", read.Hints.FirstMissed, []string{"d0/e0/f3"})
	wantErrorOf(t, read.Hints.Stopped, nil, "had no event")
	wantEqual(t, "the next step", f.wantStep(s, false), checkpoint.HintReport{Examined: 224})
}

func TestAChangeDuringAFullScanIsNotTakenForAMissedOne(t *testing.T) {
	f := newFixture(t, manyFiles())
	s := f.hintedSaver()
	i := 0
	stop := keepDoing(func() {
		i++
		path := f.path(fmt.Sprintf("d%d/e%d/f%d", i%200/50, i%200/10, i%200))
		if i%3 == 0 {
			_ = os.Remove(path)
		} else {
			_ = os.WriteFile(path, []byte(strconv.Itoa(i)), 0o644)
		}
		time.Sleep(100 * time.Microsecond)
	})
	defer stop()
	for range 30 {
		read := must(s.Read(t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerTimer})).Result
		wantEqual(t, "missed", read.Hints.FirstMissed, nil)
	}
}

// The kernel sends an event after the change shows, and a writer can be held up in between.
func TestAChangeWhoseEventComesLateIsNotTakenForAMissedOne(t *testing.T) {
	f := newFixture(t, manyFiles())
	s := f.hintedSaver()
	outside := workDir(t) + "/link"
	check(t, os.Link(f.path("d0/e0/f3"), outside))
	check(t, os.WriteFile(outside, []byte("no event yet"), 0o644))
	letStampsSettle()
	late := sync.OnceFunc(func() {
		time.AfterFunc(50*time.Millisecond, func() { _ = os.Chmod(f.path("d0/e0/f3"), 0o644) })
	})
	read := must(s.Read(t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerTimer, Progress: func(int64, int64) { late() }})).Result
	wantEqual(t, "missed", read.Hints.FirstMissed, nil)
	check(t, read.Hints.Stopped)
}

func TestFilesThatChangeWithoutAnEventAreAlwaysLookedAt(t *testing.T) {
	t.Run("several links", func(t *testing.T) {
		f, outside := newFixture(t, manyFiles()), workDir(t)+"/link"
		check(t, os.Link(f.path("d0/e0/f3"), outside))
		s := f.hintedSaver()
		f.wantStep(s, true)
		check(t, os.WriteFile(outside, []byte("through the other name"), 0o644))
		f.wantStep(s, false)
		f.wantStep(s, true)
	})
	t.Run("a new link", func(t *testing.T) {
		f := newFixture(t, manyFiles())
		s := f.hintedSaver()
		check(t, os.Link(f.path("d0/e0/f3"), f.path("d3/link")))
		f.write(files{"d3/link": "through the new name"})
		f.wantStep(s, false)
	})
	t.Run("changed lately", func(t *testing.T) {
		f := newFixture(t, manyFiles())
		s := f.hintedSaver()
		s.Hints().Recent = time.Minute
		f.write(files{"d0/e0/f3": "edited"})
		f.wantStep(s, true)
		mapped, unmap := mapFile(t, f.path("d0/e0/f3"))
		defer unmap()
		mapped[0]++
		f.wantStep(s, true)
	})
	for _, size := range []int{100, 5 << 20} {
		t.Run(fmt.Sprint("mapped since the last read, with a size of ", size), func(t *testing.T) {
			f := newFixture(t, files{"dir/data": noise(1, size)})
			s := f.hintedSaver()
			f.wantStep(s, true)
			mapped, unmap := mapFile(t, f.path("dir/data"))
			defer unmap()
			f.wantStep(s, true)
			for range 3 {
				mapped[0]++
				f.wantStep(s, true)
			}
		})
	}
	t.Run("open for writing", func(t *testing.T) {
		f := newFixture(t, manyFiles())
		mapped, unmap := mapFile(t, f.path("d0/e0/f3"))
		defer unmap()
		s := f.hintedSaver()
		for range 3 {
			mapped[0]++
			f.wantStep(s, true)
		}
	})
}

func TestAfterAFailedReadTheNextLooksAtEverything(t *testing.T) {
	f := newFixture(t, manyFiles())
	s := f.hintedSaver()
	f.write(files{"d0/e0/f3": "edited"})
	ctx, cancel := context.WithCancel(t.Context())
	_, err := s.Read(ctx, checkpoint.ReadOptions{Trigger: checkpoint.TriggerStep, Progress: func(int64, int64) { cancel() }})
	wantErrorOf(t, err, context.Canceled)
	f.wantStep(s, false)
}

func TestAnUnreadableFileIsTriedAtEveryStep(t *testing.T) {
	asOrdinaryUser(t)
	f := newFixture(t, manyFiles())
	s := f.hintedSaver()
	for _, name := range []string{"d0/e0/f3", "d1"} {
		mode := must(os.Stat(f.path(name))).Mode()
		check(t, os.Chmod(f.path(name), 0))
		for range 2 {
			read, _ := f.step(s)
			wantEqual(t, "problems", read.Problems, []checkpoint.Problem{{Path: name, Reason: "permission denied"}})
		}
		check(t, os.Chmod(f.path(name), mode))
		f.write(files{"d1/e5/f50": name})
		f.wantStep(s, true)
	}
}

func TestHintsTellWhetherOthersHaveChangedAFile(t *testing.T) {
	f := newFixture(t, files{"a/work": "0", "a/transcript": "0", "a/excluded": "0"})
	f.opts.Exclude = []string{"excluded"}
	s := f.hintedSaver()
	changed := func() bool { return s.Changed(func(path string) bool { return path == "a/transcript" }) }
	for name, want := range map[string]bool{"a/transcript": false, "a/excluded": false, "a/work": true, "new/file": true} {
		s.Release(must(s.Read(t.Context(), checkpoint.ReadOptions{})))
		wantEqual(t, "a change after a read", changed(), false)
		f.write(files{name: "1"})
		wantEqual(t, "a change of "+name, changed(), want)
	}
}
