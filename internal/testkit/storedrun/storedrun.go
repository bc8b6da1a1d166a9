// Package storedrun writes a run into a directory store without a sidecar: real
// checkpoints, and a journal whose clock the test controls.
package storedrun

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/journal"
	"agent-sidecar/internal/run/price"
)

// Run is a run that is being written.
type Run struct {
	*checkpoint.Run
	Store, Workspace string
	// Now is the time of the next entry.
	Now time.Time
	// Command and Model may be changed at any time.
	Command []string
	Model   string
	// Exclude counts from the next pod on.
	Exclude []string

	t          testing.TB
	prices     price.List
	writer     *journal.Writer
	saver      *checkpoint.Saver
	steps      checkpoint.Steps
	generation uint64
	calls      int
	context    map[string]int64
	talks      map[string]*talk
	messages   int
}

// New returns a run whose first pod has not started. The workspace holds these names and contents.
func New(t testing.TB, id string, files map[string]string) *Run {
	t.Helper()
	r := &Run{
		t: t, Store: t.TempDir(), Workspace: t.TempDir(), Now: time.Date(2026, 12, 1, 3, 0, 0, 0, time.UTC),
		Model: "claude-sonnet-4-5", context: map[string]int64{},
	}
	store, err := checkpoint.Open(t.Context(), r.Store)
	r.must(err)
	r.Run, err = store.Run(id)
	r.must(err)
	r.write(files)
	return r
}

func (r *Run) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// Removed is the content that removes a file.
const Removed = "\x00removed"

func (r *Run) write(files map[string]string) {
	for name, content := range files {
		path := filepath.Join(r.Workspace, name)
		if content == Removed {
			r.must(os.Remove(path))
			continue
		}
		r.must(os.MkdirAll(filepath.Dir(path), 0o755))
		r.must(os.WriteFile(path, []byte(content), 0o644))
	}
}

// Add appends an entry.
func (r *Run) Add(e run.Event) {
	e.Time = r.Now
	line, err := json.Marshal(e)
	r.must(err)
	r.writer.Add(line, journal.NoHurry)
}

// Sync makes the entries so far an object of the journal.
func (r *Run) Sync() { r.must(r.writer.Sync(r.t.Context())) }

// Start starts a pod, from the newest generation if there is one.
func (r *Run) Start(host string) {
	clear(r.talks)
	r.messages = 0
	state := r.t.TempDir()
	r.must(r.Claim(r.t.Context(), state))
	var err error
	r.saver, err = r.NewSaver(r.t.Context(), checkpoint.SaveOptions{Workspace: r.Workspace, StateDir: state, Exclude: r.Exclude})
	r.must(err)
	r.writer = journal.NewWriter(r.Run, nil, func(err error) { r.t.Error(err) })
	start := &run.Start{Host: host, Command: r.Command, Workspace: "/workspace", Prices: price.Source(), Outcome: "fresh"}
	if r.generation != 0 {
		start.Outcome, start.Generation, start.Steps = "restored", r.generation, &r.steps
	}
	r.Add(run.Event{Start: start})
	if r.generation == 0 {
		r.save(0)
	}
	r.Sync()
}

// Stop ends the pod in order. The agent has exited with the code.
func (r *Run) Stop(code int) {
	r.Add(run.Event{Stop: &run.Stop{Reason: "agent_exit", AgentCode: &code}})
	r.Die()
}

// Die ends the pod without a word, as the store would show it three minutes later.
func (r *Run) Die() {
	r.must(r.writer.Close(r.t.Context()))
	r.must(r.saver.Close())
	r.must(r.EndClaim(r.t.Context()))
}

// A Step is a model call, and the tool that it asks for. Without a Tool it is an answer that ends the turn.
type Step struct {
	Conversation    string
	Tool, Arguments string
	// Prompt comes before the call, and turns on the recording of the conversation. Words are the model's, and Result is the tool's.
	Prompt, Words, Result string
	// Files are what the tool writes. Only a step that has some gets a generation of its own.
	Files map[string]string
	// Thought and Took are the times of the model and of the tool; 2 s and 1 s by default.
	Thought, Took time.Duration
	// Cause makes the first attempt fail.
	Cause string
	// Failed is the tool's verdict. An Unfinished step never gets one.
	Failed, Unfinished bool
}

// Step plays one step.
func (r *Run) Step(s Step) {
	s.Conversation, s.Thought = cmp.Or(s.Conversation, "main"), cmp.Or(s.Thought, 2*time.Second)
	r.calls++
	r.request(s)
	answer := &run.Answer{
		Call: r.calls, Conversation: s.Conversation, Start: r.Now, Model: r.Model,
		Outcome: "complete", TurnOver: s.Tool == "", TraceID: fmt.Sprintf("%032x", r.calls),
	}
	if s.Cause != "" {
		r.attempt(s, s.Cause)
		answer.Outcome, answer.Recovering = "recovered", s.Thought
	}
	r.attempt(s, "")
	if s.Tool == "" {
		r.Add(run.Event{Answer: answer})
		return
	}
	r.steps.Last++
	number := r.steps.Last
	call := run.ToolCall{ID: fmt.Sprint("toolu_", number), Name: s.Tool, Hash: s.Tool + s.Arguments[:min(len(s.Arguments), 64)], Arguments: s.Arguments, Size: len(s.Arguments)}
	r.Add(run.Event{Release: &run.Release{Step: number, Call: r.calls, Conversation: s.Conversation, TraceID: answer.TraceID, Tools: []run.ToolCall{call}}})
	r.Add(run.Event{Answer: answer})
	r.Now = r.Now.Add(cmp.Or(s.Took, time.Second))
	if s.Unfinished {
		r.Add(run.Event{})
		return
	}
	r.say(s.Conversation, "assistant", object{"type": "text", "text": s.Words}, object{"type": "tool_use", "id": call.ID, "name": s.Tool, "input": s.Arguments})
	r.say(s.Conversation, "user", object{"type": "tool_result", "tool_use_id": call.ID, "content": s.Result})
	r.Add(run.Event{Finish: &run.Finish{Step: number, Results: []run.Result{{Hash: "r", Failed: s.Failed}}}})
	r.steps.Held = r.steps.Held.With(number)
	if r.write(s.Files); len(s.Files) > 0 {
		r.save(number)
	} else {
		r.Add(run.Event{Generation: &run.Generation{Number: r.generation, Parent: r.generation, Read: r.Now, Trigger: "step", Steps: []int{number}}})
	}
}

// Finish ends a step that was left Unfinished, with the files that it wrote, while others may still be at work.
func (r *Run) Finish(step int, files map[string]string, running ...int) {
	r.Now = r.Now.Add(time.Second)
	r.Add(run.Event{Finish: &run.Finish{Step: step}})
	r.steps.Held, r.steps.Running, r.steps.BusySince = r.steps.Held.With(step), running, time.Time{}
	if len(running) > 0 {
		r.steps.BusySince = r.Now
	}
	r.write(files)
	r.save(step)
}

// attempt bills 1,000 new input tokens, what the conversation has sent before as cached, and 100 of output a second.
func (r *Run) attempt(s Step, cause string) {
	const fresh, window = 1000, 150_000
	cached := r.context[s.Conversation] % window
	r.context[s.Conversation] += fresh
	a := &run.Attempt{
		Call: r.calls, Conversation: s.Conversation, Start: r.Now, Took: s.Thought, Host: "api.anthropic.com", Model: r.Model, Method: "original", Cause: cause,
		Tokens: price.Tokens{Input: cached + fresh, CacheRead: cached, CacheWrite: fresh, Output: int64(100 * s.Thought.Seconds())},
	}
	if q, known := r.prices.Price(price.Send{Host: a.Host, At: r.Now, Asked: a.Model, Tokens: a.Tokens}); known {
		a.Cost = new(q.Total())
	}
	r.Now = r.Now.Add(s.Thought)
	r.Add(run.Event{Attempt: a})
}

// Save commits the workspace and the steps so far, and writes no entry for that.
func (r *Run) Save() checkpoint.UploadResult {
	steps := r.steps
	_, saved, err := r.saver.Save(r.t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerStep, Steps: func(func() checkpoint.Changes) *checkpoint.Steps { return &steps }})
	r.must(err)
	r.generation = saved.Generation.Number
	return saved
}

func (r *Run) save(step int) {
	saved := r.Save()
	g := &run.Generation{Number: r.generation, Read: r.Now, Trigger: "step", Running: r.steps.Running}
	if step != 0 {
		g.Steps, g.Parent = []int{step}, saved.Changes.Parent
		g.SetChanges(saved.Changes.First, saved.Changes.More, nil)
	}
	r.Add(run.Event{Generation: g})
}
