package undo_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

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

func (d *desk) store() *checkpoint.Store {
	store, err := checkpoint.Open(d.t.Context(), d.Store)
	d.must(err)
	return store
}

func (d *desk) open(id string) *checkpoint.Run {
	run, err := d.store().Run(id)
	d.must(err)
	return run
}

func (d *desk) try(opts undo.Options) (*undo.Plan, error) {
	opts.Store, opts.Run, opts.Save.Workspace, opts.Died = d.store(), d.open(d.ID()), d.Workspace, func() bool { return d.died }
	return undo.New(d.t.Context(), opts)
}

func (d *desk) plan(opts undo.Options) *undo.Plan {
	d.t.Helper()
	plan, err := d.try(opts)
	d.must(err)
	return plan
}

// undo goes from one step to another, and returns the number of its save.
func (d *desk) undo(opts undo.Options, from, to int, want string) uint64 {
	d.t.Helper()
	plan := d.plan(opts)
	if plan.From != from || plan.To != to || len(plan.Outside) > 0 {
		d.t.Fatalf("the plan goes from %d to %d and would lose %v; want from %d to %d", plan.From, plan.To, plan.Outside, from, to)
	}
	saved, err := plan.Apply(d.t.Context())
	d.must(err)
	d.has(want)
	return saved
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

func back() undo.Options       { return undo.Options{} }
func to(step int) undo.Options { return undo.Options{Step: &step} }

func TestEachUndoGoesOneStepFurtherBack(t *testing.T) {
	d := newDesk(t, files{"a": "1", "dir/b": "1"}, files{"a": storedrun.Removed, "c": "2"})
	d.undo(back(), 2, 1, "a=1 dir/b=1")
	d.undo(back(), 1, 0, "a=0")
	_ = d.refuses(back(), "nothing to undo")
	d.undo(to(2), 0, 2, "c=2 dir/b=1")
}

func TestAPlanChangesNothing(t *testing.T) {
	d := newDesk(t, files{"a": "1", "b": "1"})
	for range 2 {
		if plan := d.plan(back()); fmt.Sprint(plan.From, plan.Changes) != "1 [{a modified file} {b removed file}]" {
			t.Errorf("from %d: %v", plan.From, plan.Changes)
		}
	}
	d.has("a=1 b=1")
}

func TestWhatAnUndoTookCanBeBroughtBack(t *testing.T) {
	d := newDesk(t, files{"a": "1"})
	d.edit("mine", "work")
	plan := d.plan(back())
	if fmt.Sprint(plan.Outside) != "[{mine added file}]" {
		t.Errorf("the plan would lose %v", plan.Outside)
	}
	saved, err := plan.Apply(t.Context())
	d.must(err)
	d.has("a=0")
	later := d.undo(to(1), 0, 1, "a=1")
	if _, err := maintain.Prune(t.Context(), d.open("job"+undo.Suffix), maintain.PruneOptions{Retention: maintain.Retention{KeepLast: 1}}); err != nil {
		t.Fatal(err)
	}
	d.undo(undo.Options{Saved: saved}, 1, 1, "a=1 mine=work")
	d.undo(undo.Options{Saved: later}, 1, 0, "a=0")
}

func TestAnEditBetweenTurnsIsNotTheAgents(t *testing.T) {
	d := newDesk(t, files{"a": "1"})
	d.edit("a", "mine")
	d.Save()
	d.step(files{"b": "2"})
	if plan := d.plan(to(0)); fmt.Sprint(plan.Outside) != "[{a modified file}]" {
		t.Errorf("the plan would lose %v", plan.Outside)
	}
}

func TestAStepAfterAnUndoIsTheNextToGo(t *testing.T) {
	d := newDesk(t, files{"a": "1"}, files{"a": "2"})
	d.undo(to(0), 2, 0, "a=0")
	d.step(files{"b": "3"})
	if plan := d.plan(back()); plan.From != 3 || len(plan.Outside) > 0 {
		t.Errorf("the plan goes from %d, and would lose %v", plan.From, plan.Outside)
	}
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
	_ = d.refuses(back(), "cannot be told from")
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
	plan := d.plan(back())
	d.begin("main")
	_ = d.refuses(back(), "in a tool (step 2)")
	if saved, err := plan.Apply(t.Context()); saved != 0 || err == nil {
		t.Errorf("an earlier plan made save %d: %v", saved, err)
	}
	d.has("a=1")

	d.edit("half", "2")
	d.died = true
	if plan := d.plan(back()); plan.Interrupted != 2 || plan.To != 1 || fmt.Sprint(plan.Changes) != "[{half removed file}]" {
		t.Errorf("after the sidecar's death: %+v", plan)
	}
}

func TestAChangeAfterThePlanStopsIt(t *testing.T) {
	d := newDesk(t, files{"a": "1"})
	plan := d.plan(back())
	d.edit("a", "mine")
	if saved, err := plan.Apply(t.Context()); saved != 0 || err == nil || !strings.Contains(err.Error(), `"a" has changed meanwhile`) {
		t.Errorf("got save %d and %v", saved, err)
	}
	d.has("a=mine")
}

func TestTranscriptsCredentialsAndGitStay(t *testing.T) {
	d := newDesk(t, files{"a": "1", ".claude/projects/p/s.jsonl": "talk", ".netrc": "login", ".git/HEAD": "new", "data/sessions.jsonl": "rows"})
	d.undo(back(), 1, 0, ".claude/projects/p/s.jsonl=talk .git/HEAD=new .netrc=login a=0")
	d.undo(undo.Options{Step: new(0), Git: true}, 0, 0, ".claude/projects/p/s.jsonl=talk .netrc=login a=0")
}

func TestWhatIsLeftOutIsNeitherChangedNorStored(t *testing.T) {
	d := newDesk(t, files{"build": "1"})
	d.Stop(0)
	d.Exclude = []string{"build"}
	d.Start("next")
	d.step(files{"a": "2", "build": "2"})
	saved := d.undo(back(), 2, 1, "a=0 build=2")
	entry, _, err := d.open("job"+undo.Suffix).NewFileReader().Read(t.Context(), saved, "build", 1)
	if err != nil || entry.Type != "left_out" {
		t.Errorf("the undo saved %+v: %v", entry, err)
	}
}

func TestWhatWasNeverSavedIsNotFound(t *testing.T) {
	d := newDesk(t, files{"a": "1"})
	for why, opts := range map[string]undo.Options{"no state after step 2": to(2), "made save 1": {Saved: 1}} {
		if err := d.refuses(opts, why); !errors.Is(err, checkpoint.ErrNotFound) {
			t.Errorf("%v is not ErrNotFound", err)
		}
	}
}
