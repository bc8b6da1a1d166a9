package run

import (
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run/journal"
	"agent-sidecar/internal/secret"
	"agent-sidecar/proxy"
)

// A stepIndex keeps of each released step what its later entries need, until a
// generation holds it. Whether a step has finished is the [Ledger]'s to say. It
// is safe for concurrent use.
type stepIndex struct {
	mu        sync.Mutex
	key       hashKey
	arguments Arguments
	// savesTranscript may be nil.
	savesTranscript func() bool
	// waiting holds the steps whose results have not come, and unsaved those that no generation holds.
	// unsaved is nil without a store.
	waiting map[int]openStep
	unsaved map[int]bool
}

type openStep struct {
	*journal.Release
	released time.Time
}

func newStepIndex(arguments Arguments, savesTranscript func() bool) *stepIndex {
	return &stepIndex{key: hashKey(rand.Text()), arguments: arguments, savesTranscript: savesTranscript, waiting: map[int]openStep{}}
}

// carryOn takes over from a history, and returns the run's key.
func (x *stepIndex) carryOn(history *journal.History) hashKey {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.unsaved = map[int]bool{}
	for _, pod := range history.Pods {
		if pod.Key != nil {
			x.key = pod.Key
		}
	}
	for _, g := range history.Generations {
		x.noteTranscript(g.Value)
	}
	// These are left only where the sidecar has restarted alone.
	for _, step := range history.Steps {
		if step.Generation == 0 && step.Interrupted == "" {
			if x.unsaved[step.Step] = true; step.Finished.IsZero() {
				x.waiting[step.Step] = openStep{new(step.Release), step.Released}
			}
		}
	}
	return x.key
}

func (x *stepIndex) keepsArguments() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.arguments == ArgumentsWithTranscript && x.savesTranscript != nil && x.savesTranscript() {
		x.arguments = ArgumentsAlways
	}
	return x.arguments == ArgumentsAlways
}

func (x *stepIndex) noteTranscript(g *journal.Generation) {
	if g.Transcript && x.arguments == ArgumentsWithTranscript {
		x.arguments = ArgumentsAlways
	}
}

// release describes a step's calls in r, and remembers it.
func (x *stepIndex) release(r *journal.Release, calls []proxy.ToolCall, secrets *secret.Set) {
	x.mu.Lock()
	key := x.key
	x.mu.Unlock()
	r.Tools = key.describeCalls(calls, x.keepsArguments(), secrets)

	x.mu.Lock()
	defer x.mu.Unlock()
	makeRoom(x.waiting, maxOpenSteps)
	if x.waiting[r.Step] = (openStep{r, time.Now()}); x.unsaved != nil {
		x.unsaved[r.Step] = true
	}
}

// delivered starts a step's clock, which must not count the wait for a read of the workspace.
func (x *stepIndex) delivered(step int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if s, ok := x.waiting[step]; ok {
		x.waiting[step] = openStep{s.Release, time.Now()}
	}
}

func (x *stepIndex) retract(step int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.waiting, step)
	delete(x.unsaved, step)
}

// finish returns the entry for a step whose results have come, and the step's conversation. It returns nil for an unknown one.
func (x *stepIndex) finish(step int, results func() []proxy.ToolResult) (*journal.Finish, string) {
	x.mu.Lock()
	key, r := x.key, x.waiting[step]
	delete(x.waiting, step)
	x.mu.Unlock()
	if r.Release == nil {
		return nil, ""
	}
	return &journal.Finish{Step: step, Took: time.Since(r.released), Results: key.describeResults(r.Tools, results())}, r.Conversation
}

// saved fills in the steps of a generation, from those of its record.
func (x *stepIndex) saved(g *journal.Generation, steps *checkpoint.Steps) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.noteTranscript(g); steps == nil {
		return
	}
	g.Running = steps.Running
	for _, step := range slices.Sorted(maps.Keys(x.unsaved)) {
		if steps.Held.Has(step) {
			g.Steps = append(g.Steps, step)
			delete(x.unsaved, step)
		}
	}
}
