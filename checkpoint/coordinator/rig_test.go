package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
)

// rig plays the agent, the disk and the store for a coordinator, on synctest's clock.
type rig struct {
	*Coordinator
	t     *testing.T
	begun time.Time

	lock    sync.Mutex
	world   world
	spooled map[*checkpoint.Snapshot]bool // captured, and not released
	stored  []checkpoint.Generation
	steps   checkpoint.Steps
	// released and finished have the times of each step, and saved the steps that are stored.
	released, finished  map[int]time.Time
	saved               checkpoint.StepSet
	inRead, inUpload    bool
	declared            []string
	hurried, handedOver bool
	attempts            []Attempt
	preparations        []Preparation
	refusals            []Refusal
	prunings, fencings  int
	finalizing          int
	onAttempt           func()
}

// world is what a test can change.
type world struct {
	agent                AgentState
	readTime, uploadTime time.Duration
	readErr, storeErr    error
	unreadable, files    int64
	vouched              time.Time
	unreached            bool // connect has never succeeded
}

// coordinate runs story against a started coordinator whose reads take 100 ms and uploads 1 s.
func coordinate(t *testing.T, story func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(*Options) {})
		r.Start(t.Context(), Startup{Outcome: StartFresh})
		story(r)
	})
}

func newRig(t *testing.T, change func(*Options)) *rig {
	r := &rig{t: t, released: map[int]time.Time{}, finished: map[int]time.Time{}, spooled: map[*checkpoint.Snapshot]bool{}, begun: time.Now(), world: world{agent: AgentSafe, readTime: 100 * time.Millisecond, uploadTime: time.Second}}
	opts := Options{
		Save:     checkpoint.SaveOptions{Workspace: t.TempDir(), StateDir: t.TempDir()},
		Interval: 5 * time.Minute, Observer: (*rigObserver)(r),
		Work: (*rigWork)(r),
	}
	change(&opts)
	r.Coordinator = newCoordinator((*rigBackend)(r), opts)
	t.Cleanup(func() {
		if r.finalizing == 0 {
			r.stop(time.Minute)
		}
	})
	return r
}

func (r *rig) with(f func()) {
	r.lock.Lock()
	defer r.lock.Unlock()
	f()
}

func (r *rig) now() (w world) {
	r.with(func() { w = r.world })
	return w
}

func (r *rig) set(change func(*world)) { r.with(func() { change(&r.world) }) }

func (r *rig) agentIs(state AgentState) {
	r.finish(func(int) bool { return state != AgentBusy })
	r.set(func(w *world) { w.agent = state })
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// request is a model request that ends every running step.
func (r *rig) request(traceID string) {
	r.finish(func(int) bool { return true })
	r.Step(traceID, 0)
}

func (r *rig) finish(which func(step int) bool) {
	r.with(func() {
		r.steps.Running = slices.DeleteFunc(slices.Clone(r.steps.Running), func(step int) bool {
			if which(step) {
				r.steps.Held, r.finished[step] = r.steps.Held.With(step), time.Now()
			}
			return r.steps.Held.Has(step)
		})
		if len(r.steps.Running) == 0 {
			r.world.agent, r.steps.BusySince = AgentSafe, time.Time{}
		}
	})
}

// release gives the agent tool calls, and returns how long they waited.
func (r *rig) release() time.Duration {
	r.t.Helper()
	start := time.Now()
	err := r.BeginStep(r.t.Context(), func() error {
		r.with(func() {
			s := &r.steps
			s.Last++
			r.released[s.Last] = time.Now()
			r.world.agent, s.Running, s.BusySince = AgentBusy, append(slices.Clone(s.Running), s.Last), earliest(s.BusySince, time.Now())
		})
		return nil
	})
	if err != nil {
		r.t.Fatalf("tool calls were refused: %v", err)
	}
	synctest.Wait() // a tool takes longer than the read needs to return
	return time.Since(start)
}

// restored returns the generation that a new pod would start from.
func (r *rig) restored() (g checkpoint.Generation) {
	r.with(func() {
		var records []*checkpoint.Record
		for _, stored := range r.stored {
			records = append(records, &checkpoint.Record{Generation: stored})
		}
		g = checkpoint.StartingAmong(records)
	})
	return g
}

func (r *rig) stop(budget time.Duration) Handoff {
	r.t.Helper()
	r.finalizing++
	h := r.Finalize("signal", budget, time.Second)
	if took := time.Since(h.Start); took > budget {
		r.t.Errorf("Finalize took %v of a budget of %v", took, budget)
	}
	return h
}

func (r *rig) seen() (attempts []Attempt) {
	r.with(func() { attempts = slices.Clone(r.attempts) })
	return attempts
}

// want compares the attempts so far with lines such as "step committed clean".
func (r *rig) want(lines ...string) {
	r.t.Helper()
	var got []string
	for _, a := range r.seen() {
		line := fmt.Sprintf("%s %s", a.Trigger, a.Outcome)
		switch {
		case a.Err != nil:
			line += " " + a.Cause
		case a.Forced:
			line += " forced"
		case a.Clean:
			line += " clean"
		}
		got = append(got, line)
	}
	if !slices.Equal(got, lines) {
		r.t.Fatalf("attempts after %v:\n  %s\nwant:\n  %s", time.Since(r.begun), strings.Join(got, "\n  "), strings.Join(lines, "\n  "))
	}
}

func (r *rig) wantState(state State) {
	r.t.Helper()
	synctest.Wait()
	if got := r.Status().State; got != state {
		r.t.Fatalf("the state after %v is %s, want %s", time.Since(r.begun), got, state)
	}
}

// refused is the beginning of a step that must not begin.
func (r *rig) refused() error {
	r.t.Error("a step has begun")
	return nil
}

type rigWork rig

func (w *rigWork) Activity() AgentState { return (*rig)(w).now().agent }

func (w *rigWork) Steps(start time.Time, _ func() checkpoint.Changes) (steps checkpoint.Steps) {
	(*rig)(w).with(func() {
		steps = w.steps
		for step, finished := range w.finished {
			if finished.After(start) {
				steps.Held, steps.Running = steps.Held.Minus(checkpoint.StepSet{{step, step}}), append(slices.Clone(steps.Running), step)
			}
		}
	})
	return steps
}

func (*rigWork) Storing(context.Context, Attempt) {}

func (w *rigWork) Saved(a Attempt) { (*rig)(w).with(func() { w.saved = a.Steps.Held }) }

func (w *rigWork) Unsaved() (steps int, since time.Time) {
	(*rig)(w).with(func() {
		for step, released := range w.released {
			if !w.saved.Has(step) {
				steps, since = steps+1, earliest(since, released)
			}
		}
	})
	return steps, since
}

type rigBackend rig

// occupy takes d, and fails the test if the same stage is under way already.
func (b *rigBackend) occupy(ctx context.Context, stage *bool, d time.Duration) error {
	r := (*rig)(b)
	r.with(func() {
		if *stage {
			b.t.Error("two reads, or two uploads, overlap")
		}
		*stage = true
	})
	defer r.with(func() { *stage = false })
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *rigBackend) connect(ctx context.Context) error {
	r := (*rig)(b)
	if w := r.now(); w.unreached && w.storeErr != nil {
		select {
		case <-time.After(w.uploadTime):
		case <-ctx.Done():
		}
		return w.storeErr
	}
	r.set(func(w *world) { w.unreached = false })
	return nil
}

func (b *rigBackend) connected() bool { return !(*rig)(b).now().unreached }

func (b *rigBackend) capture(ctx context.Context, opts checkpoint.ReadOptions) (*checkpoint.Snapshot, error) {
	r := (*rig)(b)
	g := checkpoint.Generation{Time: time.Now(), Trigger: opts.Trigger, Contents: checkpoint.Contents{Files: r.now().files, Unreadable: r.now().unreadable}}
	if err := cmp.Or(b.occupy(ctx, &b.inRead, r.now().readTime), r.now().readErr); err != nil {
		return nil, err
	}
	g.Steps = opts.Steps(nil)
	g.Clean = opts.Quiet() && !opts.Forced
	snap := &checkpoint.Snapshot{Generation: g, Result: checkpoint.ReadResult{Clean: g.Clean, Contents: g.Contents}}
	r.with(func() { b.declared, b.spooled[snap] = opts.Declared, true })
	return snap, nil
}

func (b *rigBackend) commit(ctx context.Context, snap *checkpoint.Snapshot) (checkpoint.UploadResult, error) {
	r := (*rig)(b)
	if err := cmp.Or(b.occupy(ctx, &b.inUpload, r.now().uploadTime), r.now().storeErr); err != nil {
		return checkpoint.UploadResult{}, err
	}
	g := snap.Generation
	r.with(func() {
		if !b.spooled[snap] {
			b.t.Error("a snapshot was uploaded after its release")
		}
		g.Number = uint64(len(b.stored) + 1)
		b.stored = append(b.stored, g)
	})
	return checkpoint.UploadResult{Generation: g}, nil
}

func (b *rigBackend) release(snap *checkpoint.Snapshot) {
	(*rig)(b).with(func() {
		if !b.spooled[snap] {
			b.t.Error("a snapshot was released twice")
		}
		delete(b.spooled, snap)
	})
}

func (*rigBackend) changed(func(string) bool) bool { return false }

func (b *rigBackend) Vouched() time.Time { return (*rig)(b).now().vouched }

func (b *rigBackend) deletedMost(before, after *checkpoint.Snapshot) bool {
	return after.Generation.Files*2 < before.Generation.Files
}

func (b *rigBackend) confirm(context.Context) error {
	if len(b.stored) == 0 {
		return checkpoint.ErrStale
	}
	return nil
}

func (b *rigBackend) CheckClaim(context.Context) error { return (*rig)(b).now().storeErr }

func (b *rigBackend) keepClaim(ctx context.Context) error { return b.CheckClaim(ctx) }

func (b *rigBackend) prune(context.Context) (maintain.PruneResult, error) {
	return maintain.PruneResult{}, nil
}

func (b *rigBackend) hurry() { (*rig)(b).with(func() { b.hurried = true }) }

func (b *rigBackend) leave(_ context.Context, saved bool) error {
	(*rig)(b).with(func() { b.handedOver = saved })
	return nil
}

func (b *rigBackend) close() error { return nil }

type rigObserver rig

func (o *rigObserver) Watch(func() Status) {}
func (o *rigObserver) Started(Startup)     {}
func (o *rigObserver) Stopped(Handoff)     {}
func (o *rigObserver) Pruned(Pruning)      { (*rig)(o).with(func() { o.prunings++ }) }

func (o *rigObserver) Fenced(Fencing) {
	if o.Status().Fenced {
		(*rig)(o).with(func() { o.fencings++ })
	}
}

func (o *rigObserver) Attempted(a Attempt) {
	if o.onAttempt != nil {
		o.onAttempt()
	}
	(*rig)(o).with(func() { o.attempts = append(o.attempts, a) })
}

func (o *rigObserver) Prepared(p Preparation) {
	(*rig)(o).with(func() { o.preparations = append(o.preparations, p) })
}

func (o *rigObserver) Refused(refusal Refusal) {
	(*rig)(o).with(func() { o.refusals = append(o.refusals, refusal) })
}
