package checkpoint

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// rig plays the agent, the disk and the store for a coordinator, on synctest's clock.
type rig struct {
	*Coordinator
	t     *testing.T
	begun time.Time

	lock  sync.Mutex
	world world
	// spooled follows the saver's rule: the newest clean snapshot, and a newer unclean one.
	spooled             []ReadResult
	seq, generation     uint64
	inRead, inUpload    bool
	declared            []string
	hurried, handedOver bool
	attempts            []Attempt
	preparations        []Preparation
	refusals            []Refusal
	prunings, fencings  int
	uploads, finalizing int
}

// world is what a test can change.
type world struct {
	agent                AgentState
	stall                chan struct{} // blocks the boundary until it is closed
	readTime, uploadTime time.Duration
	readErr, storeErr    error
	unreadable           int64
	unreached            bool // connect has never succeeded
}

// coordinate runs story against a started coordinator whose reads take 100 ms and uploads 1 s.
func coordinate(t *testing.T, story func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(*CoordinatorOptions) {})
		r.Start(t.Context(), Startup{Outcome: StartFresh})
		story(r)
	})
}

func newRig(t *testing.T, change func(*CoordinatorOptions)) *rig {
	r := &rig{t: t, begun: time.Now(), world: world{agent: AgentSafe, readTime: 100 * time.Millisecond, uploadTime: time.Second}}
	opts := CoordinatorOptions{
		Save:     SaveOptions{Workspace: t.TempDir(), StateDir: t.TempDir()},
		Interval: 5 * time.Minute, Observer: (*rigObserver)(r),
		Boundary: func() AgentState {
			if stall := r.now().stall; stall != nil {
				<-stall
			}
			return r.now().agent
		},
	}
	change(&opts)
	r.Coordinator = newCoordinator((*rigBackend)(r), opts)
	t.Cleanup(func() {
		if stall := r.now().stall; stall != nil {
			close(stall)
		}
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

func (r *rig) agentIs(state AgentState) { r.set(func(w *world) { w.agent = state }) }

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// request is a model request that ends the agent's tool step.
func (r *rig) request(traceID string) {
	r.agentIs(AgentSafe)
	r.Step(traceID, 0)
}

// release gives the agent tool calls, and returns how long they waited.
func (r *rig) release() time.Duration {
	r.t.Helper()
	start := time.Now()
	if err := r.BeginStep(r.t.Context(), func() { r.agentIs(AgentBusy) }); err != nil {
		r.t.Fatalf("tool calls were refused: %v", err)
	}
	synctest.Wait() // a tool takes longer than the read needs to return
	return time.Since(start)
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

func (b *rigBackend) read(ctx context.Context, opts ReadOptions) (result ReadResult, err error) {
	r := (*rig)(b)
	if err := b.occupy(ctx, &b.inRead, r.now().readTime); err != nil {
		return result, err
	}
	if err := r.now().readErr; err != nil {
		return result, err
	}
	result.Clean, result.Unreadable = opts.Quiet() && !opts.Forced, r.now().unreadable
	r.with(func() {
		b.seq++
		result.Seq, b.declared = b.seq, opts.Declared
		b.spooled = append(slices.DeleteFunc(b.spooled, func(old ReadResult) bool { return result.Clean || !old.Clean }), result)
	})
	return result, nil
}

func (b *rigBackend) pending() (pending bool) {
	(*rig)(b).with(func() { pending = len(b.spooled) > 0 })
	return pending
}

func (b *rigBackend) upload(ctx context.Context) (result UploadResult, err error) {
	r := (*rig)(b)
	var oldest ReadResult
	r.with(func() { oldest, b.uploads = b.spooled[0], b.uploads+1 })
	if err := b.occupy(ctx, &b.inUpload, r.now().uploadTime); err != nil {
		return result, err
	}
	if err := r.now().storeErr; err != nil {
		return result, err
	}
	r.with(func() {
		b.generation++
		b.spooled = slices.DeleteFunc(b.spooled, func(s ReadResult) bool { return s.Seq <= oldest.Seq })
		result = UploadResult{Seq: oldest.Seq, Generation: Generation{Number: b.generation, Clean: oldest.Clean}}
	})
	return result, nil
}

func (b *rigBackend) checkClaim(context.Context) error { return (*rig)(b).now().storeErr }

func (b *rigBackend) prune(context.Context) (PruneResult, error) { return PruneResult{}, nil }

func (b *rigBackend) hurry() { (*rig)(b).with(func() { b.hurried = true }) }

func (b *rigBackend) handOver(context.Context) error {
	(*rig)(b).with(func() { b.handedOver = true })
	return nil
}

func (b *rigBackend) close() error { return nil }

type rigObserver rig

func (o *rigObserver) Watch(func() Status) {}
func (o *rigObserver) Started(Startup)     {}
func (o *rigObserver) Stopped(Handoff)     {}
func (o *rigObserver) Pruned(Pruning)      { (*rig)(o).with(func() { o.prunings++ }) }
func (o *rigObserver) Fenced(Fencing)      { (*rig)(o).with(func() { o.fencings++ }) }

func (o *rigObserver) Attempted(a Attempt) {
	(*rig)(o).with(func() { o.attempts = append(o.attempts, a) })
}

func (o *rigObserver) Prepared(p Preparation) {
	(*rig)(o).with(func() { o.preparations = append(o.preparations, p) })
}

func (o *rigObserver) Refused(refusal Refusal) {
	(*rig)(o).with(func() { o.refusals = append(o.refusals, refusal) })
}
