package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/run/journal"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

type memoryStore struct {
	mu      sync.Mutex
	objects [][]byte
	// delay is how long a write takes, and err what a listing fails with.
	delay time.Duration
	err   error
}

func (s *memoryStore) ClaimNumber() uint64 { return 1 }

func (s *memoryStore) AppendJournal(ctx context.Context, data []byte) (checkpoint.JournalID, error) {
	select {
	case <-time.After(s.delay):
	case <-ctx.Done():
		return checkpoint.JournalID{}, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects = append(s.objects, data)
	return checkpoint.JournalID{Claim: 1, Seq: uint64(len(s.objects))}, nil
}

func (s *memoryStore) ListJournal(context.Context) (ids []checkpoint.JournalID, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.objects {
		ids = append(ids, checkpoint.JournalID{Claim: 1, Seq: uint64(i + 1)})
	}
	return ids, s.err
}

func (s *memoryStore) ReadJournal(_ context.Context, id checkpoint.JournalID) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[id.Seq-1], nil
}

// A pod plays the proxy, the gate and the coordinator to a recorder, on a fake clock.
type pod struct {
	*Recorder
	t     *testing.T
	store *memoryStore // nil for none
	note  string
	// saved is what the newest generation holds.
	saved      checkpoint.Steps
	generation uint64
	lastStep   int

	mu     sync.Mutex
	alarms []telemetry.Alarm
	// ended is the last result that telemetry was given.
	ended proxy.Result
}

func inBubble(t *testing.T, opts Options, test func(*pod)) {
	synctest.Test(t, func(t *testing.T) { test((&pod{t: t, store: new(memoryStore)}).next(opts)) })
}

// next starts a pod from p's newest generation, as if p had been killed.
func (p *pod) next(opts Options) *pod {
	time.Sleep(time.Second)
	n := &pod{t: p.t, store: p.store, saved: p.saved, generation: max(p.generation, 1)}
	opts.Prices = cmp.Or(opts.Prices, new(price.List))
	opts.Alarm = func(a telemetry.Alarm) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.alarms = append(n.alarms, a)
	}
	if n.Recorder = NewRecorder(opts); n.store != nil {
		past := n.Recall(p.t.Context(), n.store, coordinator.Startup{Outcome: coordinator.StartRestored, Generation: p.generation, Steps: &p.saved})
		n.Resume(past)
		n.note, n.lastStep = past.Note, past.LastStep
	}
	p.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		n.Close(ctx, journal.Stop{})
		time.Sleep(time.Second)
	})
	return n
}

type observer struct {
	proxy.Recorder
	pod *pod
}

func (o observer) Begin(proxy.Request) proxy.Recorder { return o }
func (observer) TraceID() string                      { return "" }
func (observer) Attempted(proxy.Attempt)              {}
func (o observer) Ended(res proxy.Result)             { o.pod.ended = res }

const model = "claude-sonnet-4-5"

// arrive begins a request that brings the result of a step, or of none for 0.
func (p *pod) arrive(req proxy.Request, finished int, result string) *Call {
	time.Sleep(time.Millisecond)
	req.Start, req.Operation, req.Model = time.Now(), "chat", cmp.Or(req.Model, model)
	p.Requests(observer{pod: p}).Begin(req)
	return p.Arrived(proxy.Arrival{Request: req, Results: func() []proxy.ToolResult {
		return []proxy.ToolResult{{ID: fmt.Sprint("call_", finished), Content: result}}
	}}, finished)
}

// ask makes a model call with these attempts, and returns its refusal.
func (p *pod) ask(req proxy.Request, attempts ...proxy.Attempt) error {
	c := p.arrive(req, 0, "")
	defer c.Ended(proxy.Result{End: time.Now()})
	if err := c.Admit(); err != nil {
		return err
	}
	for _, a := range attempts {
		a.Start, a.End = time.Now(), time.Now()
		c.Attempted(a)
	}
	return nil
}

func using(u proxy.Usage) proxy.Attempt { return proxy.Attempt{Usage: u} }

// A tool is a step: its call, and what that does.
type tool struct {
	conversation, name, arguments, result string
	took                                  time.Duration
	changes                               []string
}

func (p *pod) release(t tool) error {
	c := p.arrive(proxy.Request{Conversation: t.conversation}, 0, "")
	defer c.Ended(proxy.Result{End: time.Now()})
	if err := c.Admit(); err != nil {
		return err
	}
	p.lastStep++
	return c.Release(p.t.Context(), p.lastStep, []proxy.ToolCall{{ID: fmt.Sprint("call_", p.lastStep), Name: cmp.Or(t.name, "Bash"), Arguments: t.arguments}})
}

// step releases a tool, finishes it and saves it.
func (p *pod) step(t tool) error {
	if err := p.release(t); err != nil {
		return err
	}
	time.Sleep(t.took)
	p.arrive(proxy.Request{Conversation: t.conversation}, p.lastStep, t.result).Ended(proxy.Result{})
	if p.store == nil {
		return nil
	}
	time.Sleep(time.Millisecond)
	changes := &checkpoint.Changes{Parent: p.generation}
	for _, path := range t.changes {
		changes.First = append(changes.First, checkpoint.Change{Path: path, Change: "modified", Type: "file"})
	}
	p.generation, p.saved = p.generation+1, checkpoint.Steps{Last: p.lastStep, Held: p.saved.Held.With(p.lastStep)}
	p.Saved(coordinator.Attempt{Outcome: coordinator.OutcomeCommitted, Start: time.Now(), Generation: p.generation, Steps: new(p.saved), Changes: changes})
	return nil
}

func (p *pod) wantAlarms(want ...telemetry.AlarmKind) {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.EqualFunc(p.alarms, want, func(a telemetry.Alarm, kind telemetry.AlarmKind) bool { return a.Kind == kind }) {
		p.t.Errorf("got the alarms %+v, want %v", p.alarms, want)
	}
}
