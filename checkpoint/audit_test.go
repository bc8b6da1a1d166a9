package checkpoint_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/maintain"
)

// harms are what can befall a stored object.
var harms = map[string]func(path string) error{
	"removed":                   os.Remove,
	"emptied":                   func(path string) error { return os.Truncate(path, 0) },
	"cut short":                 func(path string) error { return os.Truncate(path, must(os.Stat(path)).Size()-9) },
	"written over at its start": func(path string) error { return flipByte(path, 12) },
	"written over at its end":   func(path string) error { return flipByte(path, must(os.Stat(path)).Size()-3) },
	"rotten, with its old time": func(path string) error {
		info := must(os.Stat(path))
		defer os.Chtimes(path, time.Time{}, info.ModTime()) //nolint:errcheck // the harm is done either way
		return flipByte(path, info.Size()-3)
	},
}

func flipByte(path string, at int64) error {
	data := must(os.ReadFile(path))
	data[at] ^= 0x55
	return os.WriteFile(path, data, 0o600)
}

func (f *fixture) harmAll(folder repo.Folder, harm func(string) error) {
	for _, name := range f.names(folder) {
		check(f.t, harm(filepath.Join(f.location, f.run.Repo().Key(folder, name))))
	}
}

func TestAStopThatIsCalledSafeCanBeRestored(t *testing.T) {
	key := newTestKey(t).file
	for harmName, harm := range harms {
		for _, folder := range []repo.Folder{repo.Packs, repo.Generations, repo.Keys} {
			for _, agent := range []coordinator.AgentState{coordinator.AgentSafe, coordinator.AgentBusy, coordinator.AgentGone} {
				t.Run(string(folder)+" "+harmName+", with the agent "+string(agent), func(t *testing.T) {
					t.Parallel()
					f := newFixture(t, files{"a": "a", "dir/b": noise(1, 100_000)}).withKey(key)
					state := coordinator.AgentSafe
					if agent == coordinator.AgentGone {
						state = agent
					}
					c := f.coordinator(func() coordinator.AgentState { return state })
					c.Start(t.Context(), coordinator.Startup{Outcome: coordinator.StartFresh})
					must(c.Checkpoint(t.Context(), false))
					if state = agent; agent == coordinator.AgentBusy {
						f.write(files{"a": "half of a step"})
					}
					want := f.tree()
					f.harmAll(folder, harm)

					if h := c.Finalize("signal", time.Minute, time.Second); !h.Safe {
						t.Fatalf("the stop did not mend the store: %v", h.Err)
					}
					next := f.otherPod(nil)
					g, err := next.run.StartingGeneration(t.Context())
					check(t, err)
					if got := readTree(t, next.restore(g.Number)); g.Number == must(next.run.Generation(t.Context(), 0)).Number {
						wantEqual(t, "the next pod's files", got, want)
					}
				})
			}
		}
	}
}

func (f *fixture) coordinator(agent agentWork) *coordinator.Coordinator {
	return coordinator.New(f.run, coordinator.Options{Save: f.opts, Retention: maintain.Retention{KeepAll: true}, Work: agent, Observer: deaf{}})
}

// agentWork is that of an agent that makes no steps.
type agentWork func() coordinator.AgentState

func (w agentWork) Activity() coordinator.AgentState           { return w() }
func (agentWork) Storing(context.Context, coordinator.Attempt) {}
func (agentWork) Saved(coordinator.Attempt)                    {}
func (agentWork) Unsaved() (int, time.Time)                    { return 0, time.Time{} }

func (w agentWork) Steps(start time.Time, _ func() checkpoint.Changes) (steps checkpoint.Steps) {
	if w() == coordinator.AgentBusy {
		steps.BusySince = start.UTC()
	}
	return steps
}

// deaf ignores the calls that these tests lead to.
type deaf struct{ coordinator.Observer }

func (deaf) Watch(func() coordinator.Status) {}
func (deaf) Attempted(coordinator.Attempt)   {}
func (deaf) Pruned(coordinator.Pruning)      {}
func (deaf) Stopped(coordinator.Handoff)     {}

func TestALargePackThatIsWrittenOverIsStoredAgain(t *testing.T) {
	f := newFixture(t, files{"large": noise(1, checkpoint.MaxReadBack+9<<20)})
	saver := f.saver()
	f.step(saver)
	letStampsSettle()
	f.harmAll(repo.Packs, harms["written over at its end"])
	_, _, err := saver.Save(t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerFinal})
	check(t, err)
	f.wantGeneration(0, f.tree())
}

func TestAStopIsNotSafeIfAnotherKeyHasTakenThePlaceOfTheRuns(t *testing.T) {
	f, other := newFixture(t, files{"a": "a"}).withKey(newTestKey(t).file), newFixture(t, nil).withKey(newTestKey(t).file)
	other.save()
	c := f.coordinator(func() coordinator.AgentState { return coordinator.AgentSafe })
	c.Start(t.Context(), coordinator.Startup{Outcome: coordinator.StartFresh})
	check(t, os.Rename(other.object(repo.Keys, 0), f.object(repo.Keys, 0)))
	wantErrorOf(t, c.Finalize("signal", time.Minute, time.Second).Err, checkpoint.ErrKey, "written over")
}
