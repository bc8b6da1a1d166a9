package checkpoint_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
)

// asOrdinaryUser makes permissions count, in a test that is not parallel.
func asOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	t.Setenv("TMPDIR", "/tmp")
	t.Setenv("GOTMPDIR", "/tmp")
	check(t, syscall.Seteuid(65534))
	t.Cleanup(func() { check(t, syscall.Seteuid(0)) })
}

// keepDoing calls do again and again, until the function that it returns is called.
func keepDoing(do func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			do()
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func TestAFileThatGrowsIsReadAgainAndThenRecordedAsUnstable(t *testing.T) {
	for growths, wantUnstable := range map[int]int64{2: 0, 99: 1} {
		f := newFixture(t, files{"log": "start"})
		log := must(os.OpenFile(f.path("log"), os.O_WRONLY|os.O_APPEND, 0))
		defer log.Close()
		reads := 0
		read, uploaded, err := f.trySave(checkpoint.ReadOptions{Progress: func(int64, int64) {
			if reads++; reads <= growths {
				must(log.WriteString("+"))
			}
		}})
		check(t, err)
		wantEqual(t, "reads", reads, 3)
		wantEqual(t, "unstable files", uploaded.Generation.Unstable, wantUnstable)
		wantEqual(t, "problems", int64(len(read.Problems)), wantUnstable)
		wantEqual(t, "clean", uploaded.Generation.Clean, false)
		wantEqual(t, "content", string(must(os.ReadFile(f.restore(0)+"/log"))), "start++")

		f.save()
		f.wantGeneration(0, f.tree())
	}
}

func TestAReadDuringWhichAFileMovesIsNotClean(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	// The files are read in order, and each gives one report of progress.
	for name, c := range map[string]struct {
		during int64
		change string
	}{"one that was read already": {2, "a"}, "one that is still to be read": {1, "b"}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, files{"a": "1", "b": "1"})
			read, uploaded, err := f.trySave(checkpoint.ReadOptions{Quiet: func() bool { return true }, Progress: func(done, _ int64) {
				if done == c.during {
					letStampsSettle()
					f.write(files{c.change: "2"})
				}
			}})
			if err != nil || !read.Moved || uploaded.Generation.Clean {
				t.Errorf("got %+v, %v", read, err)
			}
			if read, _ = f.save(); !read.Clean {
				t.Errorf("the next read gave %+v", read)
			}
			f.wantGeneration(0, f.tree())
		})
	}
}

func TestWhatCannotBeReadKeepsItsLastGoodContent(t *testing.T) {
	asOrdinaryUser(t)
	f := newFixture(t, files{"file": "good", "dir/inner": "good", "other": "1"})
	f.save()
	want := f.tree()
	f.write(files{"file": "changed", "new": "never read", "other": "2"})
	want["other"] = f.tree()["other"]
	for _, name := range []string{"file", "dir", "new"} {
		check(t, os.Chmod(f.path(name), 0))
	}

	f.opts.StateDir = t.TempDir() // The content comes from the store, not from a cache.
	read, uploaded := f.save()
	if !uploaded.Generation.Partial() {
		t.Error("the generation is not marked as partial")
	}
	wantEqual(t, "problems", read.Problems, []checkpoint.Problem{{Path: "dir", Reason: "permission denied"}, {Path: "file", Reason: "permission denied"}, {Path: "new", Reason: "permission denied"}})
	f.wantGeneration(2, want)
	wantEqual(t, "left out", f.leftOut(), map[string]string{"new": "unreadable"})
	if read, uploaded = f.save(); !uploaded.Unchanged || !read.Partial() {
		t.Errorf("saving again gave %+v", uploaded)
	}

	for _, name := range []string{"file", "dir", "new"} {
		check(t, os.Chmod(f.path(name), 0o700))
	}
	if read, _ = f.save(); read.Partial() {
		t.Error("the generation is still partial")
	}
	f.wantGeneration(0, f.tree())
}

func TestAWorkspaceThatIsGoneIsAnErrorAndNotAnEmptyGeneration(t *testing.T) {
	f := newFixture(t, files{"a": "a"})
	f.save()
	check(t, os.RemoveAll(f.opts.Workspace))
	_, _, err := f.trySave(checkpoint.ReadOptions{})
	wantErrorOf(t, err, os.ErrNotExist, f.opts.Workspace)
}

func TestAnInterruptedSaveLeavesNestedRepositoriesUntouched(t *testing.T) {
	f := newFixture(t, files{"a": "a", "sub/b": noise(1, 3<<20)})
	runGit(t, f.path("sub"), "init", "-q")
	runGit(t, f.opts.Workspace, "init", "-q")
	f.opts.GitIgnore = true
	before := f.tree()
	t.Setenv("PATH", "") // There is no git to run.

	ctx, cancel := context.WithCancel(t.Context())
	_, _, err := f.saver().Save(ctx, checkpoint.ReadOptions{Progress: func(int64, int64) { cancel() }})
	wantErrorOf(t, err, context.Canceled)
	wantEqual(t, "the workspace", f.tree(), before)
	f.save()
	wantEqual(t, "the workspace", f.tree(), before)
	f.wantGeneration(1, before)
}

func TestPathsSwappedForLinksAndPipesLetNothingInOrOut(t *testing.T) {
	outside := workDir(t)
	writeTree(t, outside, files{"file": "SECRET"})
	before := readTree(t, outside)
	f := newFixture(t, files{"dir/file": "plain", "file": "plain", ".netrc": "SECRET", "pipe": "plain"})

	t.Run("between the walk and the read", func(t *testing.T) {
		f.write(files{"-first": "read before the others"})
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		swap := sync.OnceFunc(func() {
			for _, name := range []string{"dir", "file", "pipe"} {
				check(t, os.RemoveAll(f.path(name)))
			}
			f.write(files{"dir": "-> " + outside, "file": "-> .netrc"})
			check(t, syscall.Mkfifo(f.path("pipe"), 0o644))
		})
		read, _, err := f.trySave(checkpoint.ReadOptions{Progress: func(int64, int64) { swap() }})
		check(t, err)
		wantEqual(t, "restored", leafPaths(t, f.restore(0)), []string{"-first"})
		wantEqual(t, "clean", read.Clean, false)
	})

	t.Run("all through saves and restores", func(t *testing.T) {
		f := newFixture(t, files{"dir/file": "plain", "link": "-> " + outside})
		f.save()
		stop := keepDoing(func() {
			for _, names := range [][2]string{{"dir", "aside"}, {"link", "dir"}, {"dir", "link"}, {"aside", "dir"}} {
				_ = syscall.Rename(f.path(names[0]), f.path(names[1]))
			}
		})
		defer stop()
		saver := f.saver()
		for range 15 {
			f.step(saver)
			for _, e := range must(f.run.Entries(t.Context(), 0)) {
				if e.Size == int64(len("SECRET")) {
					t.Fatalf("%s was read through a link", e.Path)
				}
			}
			// It may well fail, but only inside.
			_, _ = f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: f.opts.Workspace, Generation: 1, Overwrite: true})
		}
		wantEqual(t, "what is outside", readTree(t, outside), before)
	})
}

// inChild runs the calling test in a new process, where childArgs returns args.
func inChild(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "CHECKPOINT_TEST_CHILD="+strings.Join(args, "\n"), "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	return cmd
}

func childArgs() []string {
	return strings.FieldsFunc(os.Getenv("CHECKPOINT_TEST_CHILD"), func(r rune) bool { return r == '\n' })
}

// saveRounds writes and saves numbered states, each of which can be told from its number.
func saveRounds(location, workspace, stateDir string, first, count int) error {
	ctx := context.Background()
	run := must(must(checkpoint.Open(ctx, location)).Run("run"))
	saver := must(run.NewSaver(ctx, checkpoint.SaveOptions{Workspace: workspace, StateDir: stateDir}))
	fmt.Println("saving")
	for round := first; round < first+count; round++ {
		err := errors.Join(
			os.WriteFile(workspace+"/round", []byte(strconv.Itoa(round)), 0o644),
			os.WriteFile(workspace+"/data", []byte(noise(uint64(round), 100_000)), 0o644))
		if err == nil {
			_, _, err = saver.Save(ctx, checkpoint.ReadOptions{})
		}
		if err != nil {
			return err
		}
	}
	return saver.Close()
}

func wantWholeRound(f *fixture, generation uint64) {
	dir := f.restore(generation)
	round := must(strconv.Atoi(string(must(os.ReadFile(dir + "/round")))))
	if string(must(os.ReadFile(dir+"/data"))) != noise(uint64(round), 100_000) {
		f.t.Errorf("generation %d mixes two rounds", generation)
	}
}

func TestSIGKILLDuringASaveManyTimes(t *testing.T) {
	if args := childArgs(); len(args) > 0 {
		check(t, saveRounds(args[0], args[1], args[2], must(strconv.Atoi(args[3])), 10_000))
		return
	}
	f := newFixture(t, nil)
	random := rand.New(rand.NewPCG(1, 1))
	for kill := range 15 {
		child := inChild(t, f.location, f.opts.Workspace, f.opts.StateDir, strconv.Itoa(kill*10_000))
		output := bufio.NewReader(must(child.StdoutPipe()))
		check(t, child.Start())
		wantEqual(t, "the child's output", must(output.ReadString('\n')), "saving\n")
		time.Sleep(time.Duration(random.IntN(25_000)) * time.Microsecond)
		check(t, child.Process.Kill())
		wantErrorOf(t, child.Wait(), nil, "killed")
	}
	// Whatever the kills happened to hit, there is something to sweep.
	writeTree(t, f.location, files{"runs/run/packs/.tmp-1": "half a pack"})
	writeTree(t, must(filepath.Glob(f.opts.StateDir + "/checkpoint/*"))[0], files{"spool-1": ""})

	_, uploaded := f.save()
	f.wantGeneration(0, f.tree())
	f.wantWholeStore()
	for number := range uploaded.Generation.Number - 1 {
		wantWholeRound(f, number+1)
	}
	for _, path := range append(leafPaths(t, f.location), leafPaths(t, f.opts.StateDir)...) {
		if name := filepath.Base(path); strings.HasPrefix(name, ".tmp-") || strings.HasPrefix(name, "spool-") {
			t.Errorf("%s was not swept", path)
		}
	}
}

func TestProcessesRacingOnADirectoryLoseNoCommit(t *testing.T) {
	const writers, rounds = 4, 6
	if args := childArgs(); len(args) > 0 {
		check(t, saveRounds(args[0], t.TempDir(), args[1], must(strconv.Atoi(args[2])), rounds))
		return
	}
	f := newFixture(t, nil)
	var children []*exec.Cmd
	for i := range writers {
		children = append(children, inChild(t, f.location, f.opts.StateDir, strconv.Itoa(i*rounds)))
		check(t, children[i].Start())
	}
	for _, child := range children {
		check(t, child.Wait())
	}
	wantEqual(t, "generations", len(f.names(repo.Generations)), writers*rounds)
	for number := range uint64(writers * rounds) {
		wantWholeRound(f, number+1)
	}
}

func TestARestoreNamesWhatItLacks(t *testing.T) {
	asOrdinaryUser(t)
	f := newFixture(t, files{
		"fixtures/.netrc": "", "venv/CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55", ".git/index.lock": "", "old": "good",
	})
	f.save()
	f.write(files{"old": "changed", "private/file": ""})
	check(t, errors.Join(os.Chmod(f.path("old"), 0), os.Chmod(f.path("private"), 0)))
	f.save()
	result := must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: workDir(t)}))
	wantEqual(t, "missing", result.Missing, []checkpoint.MissingPath{{"private", "unreadable"}, {"old", "stale"}, {"fixtures/.netrc", "credential"}, {"venv", "cache"}})
	wantEqual(t, "their number", result.MissingCount, 4)
}
