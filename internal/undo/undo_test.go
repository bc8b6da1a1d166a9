package undo_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/internal/testkit/storedrun"
	"agent-sidecar/internal/undo"
)

type files = map[string]string

// A desk is a workspace with its run, as the user of undo finds them.
type desk struct {
	*storedrun.Run
	t    *testing.T
	died bool
}

// newDesk has a run that goes on. It began with the file a, and has made a step for each set of files.
func newDesk(t *testing.T, steps ...files) *desk {
	t.Parallel()
	d := &desk{Run: storedrun.New(t, "job", files{"a": "0"}), t: t}
	d.Start("pod")
	for _, written := range steps {
		d.step(written)
	}
	return d
}

func (d *desk) step(written files) {
	d.Step(storedrun.Step{Tool: "sh", Files: written})
	d.Sync()
}

func (d *desk) begin(conversation string) {
	d.Step(storedrun.Step{Conversation: conversation, Tool: "sh", Unfinished: true})
	d.Sync()
}

func (d *desk) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

// edit changes a file as a person would.
func (d *desk) edit(name, content string) {
	d.t.Helper()
	d.must(os.WriteFile(filepath.Join(d.Workspace, name), []byte(content), 0o644))
}

func (d *desk) open() *checkpoint.Run {
	store, err := checkpoint.Open(d.t.Context(), d.Store)
	d.must(err)
	run, err := store.Run(d.ID())
	d.must(err)
	return run
}

func (d *desk) try(opts undo.Options) (*undo.Plan, error) {
	opts.Run, opts.Save.Workspace, opts.Died = d.open(), d.Workspace, func() bool { return d.died }
	return undo.New(d.t.Context(), opts)
}

// plan must be closed.
func (d *desk) plan(opts undo.Options) *undo.Plan {
	d.t.Helper()
	plan, err := d.try(opts)
	d.must(err)
	return plan
}

// undo goes from one step to another, over these conflicts, and returns the number of its save.
func (d *desk) undo(opts undo.Options, from, to int, want string, conflicts ...string) uint64 {
	d.t.Helper()
	plan := d.plan(opts)
	defer plan.Close()
	if plan.From != from || plan.To != to || !slices.Equal(plan.Conflicts, conflicts) {
		d.t.Fatalf("the plan goes from %d to %d, over %v; want from %d to %d, over %v", plan.From, plan.To, plan.Conflicts, from, to, conflicts)
	}
	d.must(plan.Apply(d.t.Context()))
	d.has(want)
	return plan.Saved()
}

// has takes the workspace's files in the form "a=1 dir/b=2".
func (d *desk) has(want string) {
	d.t.Helper()
	var got []string
	d.must(fs.WalkDir(os.DirFS(d.Workspace), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			content, err = os.ReadFile(filepath.Join(d.Workspace, name))
			got = append(got, name+"="+string(content))
		}
		return err
	}))
	if strings.Join(got, " ") != want {
		d.t.Fatalf("the workspace has %q, want %q", got, want)
	}
}

func (d *desk) refuses(opts undo.Options, why string) error {
	d.t.Helper()
	_, err := d.try(opts)
	if err == nil || !strings.Contains(err.Error(), why) {
		d.t.Fatalf("got %v, want a refusal that says %q", err, why)
	}
	return err
}

func back() undo.Options       { return undo.Options{Request: undo.Step} }
func redo() undo.Options       { return undo.Options{Request: undo.Redo} }
func to(step int) undo.Options { return undo.Options{Request: undo.To(step)} }

func TestEachUndoGoesOneStepFurtherBack(t *testing.T) {
	d := newDesk(t, files{"a": "1", "dir/b": "1"}, files{"a": storedrun.Removed, "c": "2"})
	d.undo(back(), 2, 1, "a=1 dir/b=1")
	d.undo(back(), 1, 0, "a=0")
	_ = d.refuses(back(), "nothing to undo")
	d.undo(to(2), 0, 2, "c=2 dir/b=1")
}

func TestAPlanChangesNothing(t *testing.T) {
	d := newDesk(t, files{"a": "1"})
	d.plan(back()).Close()
	d.has("a=1")
	if g, err := d.Generation(t.Context(), 0); err != nil || g.Number != 2 {
		t.Errorf("the newest generation is %d: %v", g.Number, err)
	}
}

func TestEachRedoTakesBackOneUndo(t *testing.T) {
	d := newDesk(t, files{"a": "1"}, files{"a": "2", "b": "2"})
	d.edit("b", "mine")
	first := d.undo(back(), 2, 1, "a=1", "b")
	d.undo(back(), 1, 0, "a=0")
	d.edit("mine", "work")
	_, err := maintain.Prune(t.Context(), d.open(), maintain.PruneOptions{Retention: maintain.Retention{KeepLast: 1}, Now: true})
	d.must(err)
	d.undo(redo(), 0, 1, "a=1 mine=work")
	d.undo(redo(), 1, 2, "a=2 b=mine mine=work")
	_ = d.refuses(redo(), "no undo")
	_ = d.refuses(to(0), "no state after step 0")
	d.undo(undo.Options{Request: undo.Saved(first)}, 2, 2, "a=2 b=mine mine=work")
}

func TestAnEditBetweenTurnsIsNotTheAgents(t *testing.T) {
	d := newDesk(t, files{"a": "1"})
	d.edit("a", "mine")
	d.edit("b", "mine")
	d.Save()
	d.step(files{"b": "2"})
	d.undo(to(0), 2, 0, "a=0 b=mine", "a")
}

func TestUndoneStepsStayUndone(t *testing.T) {
	d := newDesk(t, files{"a": "1"}, files{"a": "2"})
	d.undo(to(0), 2, 0, "a=0")
	d.Save()
	d.step(files{"b": "3"})
	d.undo(back(), 3, 0, "a=0")
	d.undo(to(3), 0, 3, "a=0 b=3")
	d.undo(to(2), 3, 2, "a=2")
}

func TestADirectoryStaysForWhatOthersPutInIt(t *testing.T) {
	d := newDesk(t, files{"dir/sub/b": "1"})
	d.edit("dir/mine", "work")
	d.undo(back(), 1, 0, "a=0 dir/mine=work")
}

func TestAFileDoesNotReplaceOthersWorkUnasked(t *testing.T) {
	d := newDesk(t, files{"a": storedrun.Removed}, files{"a/b": "2"})
	d.edit("a/mine", "work")
	d.undo(to(0), 2, 0, "a=0", "a")
	d.undo(redo(), 0, 2, "a/b=2 a/mine=work")
}

func TestTheStepThatFinishedLastIsUndone(t *testing.T) {
	for _, journal := range []string{"with a journal", "without one"} {
		t.Run(journal, func(t *testing.T) {
			d := newDesk(t)
			d.begin("slow")
			d.begin("quick")
			d.Finish(2, files{"quick": "2"}, 1)
			d.Finish(1, files{"slow": "1"})
			if d.Stop(0); journal == "with a journal" {
				d.undo(back(), 1, 2, "a=0 quick=2")
				return
			}
			// Nothing then says whether step 1 had begun to write when step 2 ended.
			d.must(os.RemoveAll(filepath.Join(d.Store, "runs/job/journal")))
			_ = d.refuses(back(), "no state after step 2")
			d.undo(to(0), 1, 0, "a=0")
		})
	}
}

func TestChangesThatTwoStepsShareAreNotUndoneAsOnes(t *testing.T) {
	d := newDesk(t)
	d.begin("slow")
	d.begin("quick")
	d.Finish(2, files{"quick": "2", "slow": "1"}, 1)
	d.Finish(1, nil)
	d.Stop(0)
	_ = d.refuses(back(), "cannot be told apart")
}

func TestAStepThatARestoreUndidIsPassedOver(t *testing.T) {
	d := newDesk(t, files{"a": "1"})
	d.begin("main")
	d.Die()
	d.Start("next")
	d.undo(back(), 1, 0, "a=0")
}

func TestNothingIsUndoneWhileAToolRuns(t *testing.T) {
	d := newDesk(t, files{"a": "1"})
	d.begin("main")
	_ = d.refuses(back(), "in a tool (step 2)")
	d.edit("half", "2")
	d.died = true
	d.undo(back(), 2, 1, "a=1", "half")
	d.undo(redo(), 1, 2, "a=1 half=2")
}

func TestAChangeAfterThePlanStopsIt(t *testing.T) {
	for _, name := range []string{"a", "added", "removed"} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t, files{"removed": "1"}, files{"a": "2", "added": "2", "removed": storedrun.Removed})
			time.Sleep(20 * time.Millisecond) // a tick of the file system's clock
			plan := d.plan(back())
			d.edit(name, "mine")
			if err := plan.Apply(t.Context()); err == nil || !strings.Contains(err.Error(), name+`": it has changed meanwhile`) {
				t.Errorf("got %v", err)
			}
			plan.Close()
			if content, _ := os.ReadFile(filepath.Join(d.Workspace, name)); string(content) != "mine" {
				t.Errorf("the file holds %q", content)
			}
			_ = d.refuses(to(0), "stopped half way")
			d.undo(back(), 2, 1, "a=0 removed=1", name)
		})
	}
}

func TestTranscriptsCredentialsAndGitStay(t *testing.T) {
	d := newDesk(t, files{"a": "1", ".claude/projects/p/s.jsonl": "talk", ".netrc": "login", ".git/HEAD": "new", "data/sessions.jsonl": "rows"})
	d.undo(back(), 1, 0, ".claude/projects/p/s.jsonl=talk .git/HEAD=new .netrc=login a=0")
	d.undo(undo.Options{Request: undo.To(0), Git: true}, 0, 0, ".claude/projects/p/s.jsonl=talk .netrc=login a=0")
}

func TestWhatWasNeverSavedIsNotFound(t *testing.T) {
	d := newDesk(t, files{"a": "1"})
	for why, opts := range map[string]undo.Options{"no state after step 2": to(2), "made save 1": {Request: undo.Saved(1)}} {
		if err := d.refuses(opts, why); !errors.Is(err, checkpoint.ErrNotFound) {
			t.Errorf("%v is not ErrNotFound", err)
		}
	}
}

func TestWhatIsLeftOutIsNeitherChangedNorStored(t *testing.T) {
	d := newDesk(t, files{"build": "1", "cache": "1"})
	d.Stop(0)
	d.Exclude = []string{"build", "cache"}
	d.Start("next")
	d.Save()
	d.step(files{"a": "2", "build": "2", "cache": storedrun.Removed})
	plan := d.plan(back())
	if plan.Close(); fmt.Sprint(plan.Lost) != "[{cache excluded}]" {
		t.Errorf("it cannot bring back %v", plan.Lost)
	}
	saved := d.undo(back(), 2, 1, "a=0 build=2")
	entry, _, err := d.open().NewFileReader().Read(t.Context(), saved, "build", 1)
	if err != nil || entry.Type != "left_out" {
		t.Errorf("the undo saved %+v: %v", entry, err)
	}
}

func TestAFilesTimeTellsWhereNoReadDoes(t *testing.T) {
	d := newDesk(t, files{"a": "1"})
	d.edit("mine", "work")
	d.must(os.Chtimes(filepath.Join(d.Workspace, "mine"), time.Time{}, d.Now.Add(time.Second))) // while the model thinks
	d.step(files{"b": "2"})
	d.undo(back(), 2, 1, "a=1 mine=work")
}
