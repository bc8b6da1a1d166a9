package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

// A bucket holds a run's journal, its claims and its newest generation.
type bucket struct {
	undos   []*checkpoint.Undo
	mu      sync.Mutex
	ids     []checkpoint.JournalID
	objects map[checkpoint.JournalID][]byte
	seq     map[uint64]uint64
	reads   int
	// delay is how long a write takes, fate how it goes, and listing what a listing fails with.
	delay   time.Duration
	fate    func() (lands bool, err error)
	listing error

	remote     bool
	claim      uint64
	released   bool
	generation uint64
	steps      checkpoint.Steps
}

func (b *bucket) setDelay(delay time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.delay = delay
}

func (b *bucket) setFate(fate func() (lands bool, err error)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fate = fate
}

// drop removes the objects of one claim.
func (b *bucket) drop(claim uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ids = slices.DeleteFunc(b.ids, func(id checkpoint.JournalID) bool { return id.Claim == claim })
}

func (b *bucket) text() (all string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, id := range b.ids {
		all += string(b.objects[id])
	}
	return all
}

func (b *bucket) Undos(_ context.Context, after uint64) ([]*checkpoint.Undo, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.undos), func(u *checkpoint.Undo) bool { return u.After <= after }), nil
}

func (b *bucket) ListJournal(context.Context) ([]checkpoint.JournalID, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.SortedFunc(slices.Values(b.ids), func(a, b checkpoint.JournalID) int {
		return cmp.Or(cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.Seq, b.Seq))
	}), b.listing
}

func (b *bucket) JournalTail(ctx context.Context) ([]checkpoint.JournalID, error) {
	ids, err := b.ListJournal(ctx)
	return ids[max(len(ids)-64, 0):], err
}

func (b *bucket) ReadJournal(_ context.Context, id checkpoint.JournalID) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reads++
	return b.objects[id], nil
}

// A pod plays the proxy, the gate and the coordinator to a recorder, on a fake clock.
type pod struct {
	*Recorder
	*bucket      // nil for none
	t            *testing.T
	claim        uint64
	note         string
	conversation []byte
	// begun, if set, is called between the event of a step and its write.
	begun func()

	mu     sync.Mutex
	dead   bool
	alarms []telemetry.Alarm
	// ended is the last result that telemetry was given.
	ended proxy.Result
}

func (p *pod) Remote() bool { return p.remote }

func (p *pod) ClaimNumber() uint64 { return p.claim }

func (p *pod) AppendJournal(ctx context.Context, data []byte) (id checkpoint.JournalID, err error) {
	b := p.bucket
	b.mu.Lock()
	delay := b.delay
	b.mu.Unlock()
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		return id, ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead {
		return id, errors.New("killed")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	lands := true
	if b.fate != nil {
		lands, err = b.fate()
	}
	b.seq[p.claim]++
	if id = (checkpoint.JournalID{Claim: p.claim, Seq: b.seq[p.claim]}); lands {
		b.ids, b.objects[id] = append(b.ids, id), data
	}
	return id, err
}

func (p *pod) BeginStep(_ context.Context, begin func() error) error {
	if p.begun != nil {
		defer p.begun()
	}
	return begin()
}

func (p *pod) BeginText(_ context.Context, begin func() error) error { return begin() }

func (p *pod) CheckClaim(ctx context.Context) error {
	if ctx.Err() == nil && p.bucket.claim != p.claim {
		return checkpoint.ErrFenced
	}
	return nil
}

func newBucket() *bucket {
	return &bucket{objects: map[checkpoint.JournalID][]byte{}, seq: map[uint64]uint64{}}
}

// inBubble starts a run's first pod, which has saved the workspace as it came.
func inBubble(t *testing.T, opts Options, test func(*pod)) {
	synctest.Test(t, func(t *testing.T) {
		p := (&pod{t: t, bucket: newBucket()}).successor(opts)
		p.save()
		test(p)
	})
}

func (p *pod) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dead = true
}

// process returns a sidecar that has not read its journal yet.
func (p *pod) process(opts Options) *pod {
	n := &pod{t: p.t, bucket: p.bucket, claim: p.claim}
	if opts.Prices = cmp.Or(opts.Prices, new(price.List)); p.bucket != nil {
		opts.Store = n
	}
	opts.Alarm = func(a telemetry.Alarm) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.alarms = append(n.alarms, a)
	}
	n.Recorder = NewRecorder(opts)
	p.t.Cleanup(func() {
		n.kill()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		n.Close(ctx, Stop{})
		time.Sleep(time.Second)
	})
	return n
}

func (p *pod) resume(outcome coordinator.StartOutcome) error {
	past, err := p.Recall(p.t.Context())
	if err != nil {
		return err
	}
	from := coordinator.Startup{Start: time.Now(), Outcome: outcome, Generation: p.generation, Released: p.released}
	if p.released = false; p.generation != 0 {
		from.Steps = new(p.steps)
	}
	plan := p.Plan(p.t.Context(), past, from)
	p.Resume(p.t.Context(), plan)
	p.note, p.conversation = plan.Note, plan.Conversation
	return nil
}

func (p *pod) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// successor starts a pod from the newest generation, while p may still be running.
func (p *pod) successor(opts Options) *pod {
	p.t.Helper()
	n := p.process(opts)
	p.bucket.claim++
	n.claim = p.bucket.claim
	p.must(n.resume(coordinator.StartRestored))
	return n
}

// next kills p, once it has had time to write, and starts a new pod.
func (p *pod) next(opts Options) *pod {
	p.t.Helper()
	time.Sleep(time.Second)
	p.kill()
	return p.successor(opts)
}

// restart is like next, but only the sidecar dies.
func (p *pod) restart(opts Options) *pod {
	p.t.Helper()
	time.Sleep(time.Second)
	p.kill()
	n := p.process(opts)
	p.must(n.resume(coordinator.StartKept))
	return n
}

func (p *pod) stop() {
	p.Close(p.t.Context(), Stop{})
	p.released = true
}

// commit reads a workspace in which these paths have changed, and stores it. It does not tell the recorder.
func (p *pod) commit(paths ...string) coordinator.Attempt {
	time.Sleep(time.Millisecond)
	a := coordinator.Attempt{Outcome: coordinator.OutcomeCommitted, Start: time.Now(), Changes: &checkpoint.Changes{Parent: p.generation}}
	for _, path := range paths {
		a.Changes.First = append(a.Changes.First, checkpoint.Change{Path: path, Change: "modified", Type: "file"})
	}
	p.generation, p.steps = p.generation+1, p.Steps(a.Start, func() checkpoint.Changes { return *a.Changes })
	a.Generation, a.Steps = p.generation, new(p.steps)
	return a
}

func (p *pod) save(paths ...string) { p.Saved(p.commit(paths...)) }

func (p *pod) history() *History {
	p.t.Helper()
	time.Sleep(time.Second)
	h, err := Load(p.t.Context(), p.bucket, new(price.List))
	p.must(err)
	return h
}

type observer struct {
	proxy.Recorder
	pod *pod
}

func (o observer) Begin(proxy.Request) proxy.Recorder { return o }
func (observer) TraceID() string                      { return "" }
func (observer) Sending(proxy.Attempt)                {}
func (observer) Attempted(proxy.Attempt)              {}
func (o observer) Ended(res proxy.Result)             { o.pod.ended = res }

const model = "claude-sonnet-4-5"

// A talk is one conversation, whose history grows with each answer. It can outlive a sidecar.
type talk struct {
	request proxy.Request
	history string
	// messages, if any, are sent as its prompt, and words are those of the next answer.
	messages []string
	words    string
	results  []proxy.ToolResult
	// last is its newest request, and between whether that lay between two steps.
	last    *Call
	between bool
}

func newTalk(session, subagent, opening string) *talk {
	return &talk{request: proxy.Request{Conversation: session, Subagent: subagent, Thread: opening, DeclaresTools: true}, history: opening}
}

// ask sends the history, and returns the refusal.
func (p *pod) ask(c *talk) error {
	time.Sleep(time.Millisecond)
	req := c.request
	req.Start, req.Operation, req.Model, req.Bytes, req.Prompted = time.Now(), "chat", cmp.Or(req.Model, model), int64(len(c.history)), c.results == nil
	c.last = p.Requests(observer{pod: p}).Begin(req).(*Call)
	prompt := proxy.Prompt{Messages: slices.Clone(c.messages)}
	c.between = c.last.Arrived(proxy.Arrival{
		Prompt: func() proxy.Prompt { return prompt }, Words: func() string { return c.words },
		Request: req, Results: func() []proxy.ToolResult { return c.results },
		Mentions: func(id string) bool { return strings.Contains(c.history, id) },
	})
	return c.last.Admit()
}

// answer releases calls in answer to the last request. Their results will be in the next.
func (p *pod) answer(c *talk, result string, calls ...proxy.ToolCall) error {
	err := c.last.Release(p.t.Context(), p, calls)
	if c.last.Ended(proxy.Result{End: time.Now()}); err == nil {
		c.results = nil
		for _, call := range calls {
			c.history += " result of " + call.ID + "."
			c.results = append(c.results, proxy.ToolResult{ID: call.ID, Name: call.Name, Content: result, Failed: result == `"denied"`})
		}
	}
	return err
}

// say answers the last request with text alone, which ends the turn.
func (p *pod) say(c *talk) (err error) {
	if !c.request.DeclaresTools {
		err = c.last.ReleaseText(p.t.Context(), p)
	}
	c.last.Attempted(proxy.Attempt{End: time.Now()})
	c.last.Ended(proxy.Result{End: time.Now(), TurnOver: err == nil})
	c.history, c.results = c.history+" answer, prompt", nil
	return err
}

// bill makes a model call with these attempts, and returns its refusal.
func (p *pod) bill(req proxy.Request, attempts ...proxy.Attempt) error {
	c := &talk{request: req}
	err := p.ask(c)
	for _, a := range attempts {
		if a.Start, a.End = time.Now(), time.Now(); err == nil {
			c.last.Attempted(a)
		}
	}
	c.last.Ended(proxy.Result{End: time.Now()})
	return err
}

func using(u proxy.Usage) proxy.Attempt { return proxy.Attempt{Usage: u} }

// A tool is a step: its call, and what that does.
type tool struct {
	conversation, name, arguments, result string
	took                                  time.Duration
	changes                               []string
	tokens                                int64
}

// release begins a step, and returns its conversation. Step N's call is call_N.
func (p *pod) release(t tool) (*talk, error) {
	c := newTalk(cmp.Or(t.conversation, "main"), "", "Do it.")
	if err := p.ask(c); err != nil {
		return c, err
	}
	c.last.Attempted(proxy.Attempt{End: time.Now(), Usage: proxy.Usage{Input: t.tokens, CacheRead: t.tokens}})
	id := fmt.Sprint("call_", read(p.Recorder, func(s *State) int { return s.LastStep + 1 }))
	return c, p.answer(c, t.result, proxy.ToolCall{ID: id, Name: cmp.Or(t.name, "Bash"), Arguments: t.arguments})
}

// step releases a tool, finishes it and saves it.
func (p *pod) step(t tool) error {
	c, err := p.release(t)
	if err != nil {
		return err
	}
	time.Sleep(t.took)
	if _ = p.ask(c); p.bucket != nil {
		p.save(t.changes...)
	}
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

func (r *Recorder) Halted() error { return read(r, func(*State) error { return r.haltFor() }) }

func (r *Recorder) Totals() Totals { return read(r, func(s *State) Totals { return s.Totals }) }
