package run

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

// Requests returns the observer for a proxy. It passes each record on to next,
// a result with its cost filled in.
func (r *Recorder) Requests(next proxy.Observer) proxy.Observer { return requests{r, next} }

type requests struct {
	run  *Recorder
	next proxy.Observer
}

func (o requests) Begin(req proxy.Request) proxy.Recorder {
	c := &Call{Recorder: o.next.Begin(req), run: o.run, request: req, readPrompt: func() {}}
	if o.run.opts.Traces != nil {
		c.span, _ = c.Recorder.(callSpan)
	}
	return c
}

// A Call is one request of the agent's. Its methods are called one at a time.
type Call struct {
	proxy.Recorder
	run     *Recorder
	request proxy.Request
	// number is 0 unless it is a model call.
	number       int
	conversation string

	// readPrompt does its work once, and returns when that is done.
	readPrompt func()
	// recorded is whether its messages are stored, and with them the words of its answer.
	recorded bool
	// finished are the steps that it ends, and resultIDs the calls whose results it brings.
	finished  []int
	resultIDs []string
	words     func() string
	requestID string

	// results are those that the request brings. outline waits for an attempt to be stored with.
	results    []broughtResult
	outline    *Outline
	cacheBreak *CacheBreak

	// span may be nil. What was said is kept only if it holds content.
	span          callSpan
	placed        bool
	input, output []telemetry.Part
	asked         string

	attempts []*Attempt
	// latest is the whole bill of the last generation, which a cursor may correct.
	latest Attempt
}

// Arrived notes a model call, and reports whether it lies between two steps of
// the agent's work. A title or a token count does not, unless it brings results.
func (c *Call) Arrived(a proxy.Arrival) (betweenSteps bool) {
	req := c.request
	c.run.opts.Secrets.Look()
	var results []proxy.ToolResult
	if read(c.run, func(s *State) bool { return len(s.Open) > 0 }) {
		results = a.Results()
	}
	for _, result := range results {
		c.resultIDs = append(c.resultIDs, result.ID)
	}
	c.run.with(func(s *State) (events []Event) {
		key, thread, background := hashKey(s.Key), c.thread(s), commands(slices.Clone(s.Background))
		c.recorded, c.words = !req.Side && a.Words != nil && req.Protocol != proxy.ProtocolMultiAgent && c.run.keepsConversation(s), a.Words
		var follows string
		for _, step := range s.finishedBy(arrival{thread, req.Side, results, a.Mentions}) {
			matched := matchResults(step.Tools, results)
			finish := Event{Finish: &Finish{Step: step.Number, Results: key.describeResults(matched)}}
			events, follows = append(events, finish), step.Conversation
			c.finished = append(c.finished, step.Number)
			if c.keepsContent() {
				finish.Finish.brought = matched
			}
			for i, result := range matched {
				if result != nil {
					c.results = append(c.results, broughtResult{*result, step.Number, i})
				}
			}
		}
		if betweenSteps = !req.Side || len(events) > 0; len(events) > 0 {
			background.arrived(req.Conversation, results)
		}
		background.noticed(a)
		if c.number, c.conversation = c.run.conversations.next(req, follows); !req.Side {
			events = append(events, Event{Request: &Request{
				Call: c.number, Conversation: c.conversation, Thread: thread, Tools: req.DeclaresTools, Prompt: req.Prompted, Results: len(events) > 0,
				Trace: c.tracing(),
			}})
		}
		return append(events, background.event(s)...)
	})
	if !req.Side && a.Prompt != nil {
		c.readPrompt = sync.OnceFunc(func() {
			c.tookApart(a.Prompt())
			c.run.setUnread(c, false)
		})
		c.run.setUnread(c, c.recorded && len(c.finished) > 0)
		time.AfterFunc(promptDelay, c.readPrompt)
	}
	return betweenSteps
}

// Results returns the ids of the calls whose results the request brings. Once the agent's transcript
// holds those, transcribed may be called on any goroutine, and a read then holds their steps.
func (c *Call) Results() (ids []string, transcribed func()) {
	return c.resultIDs, func() {
		for _, step := range c.finished {
			c.run.record(Event{Transcribed: step})
		}
	}
}

// promptDelay lets a request be sent first. Its prompt is then read while the model thinks.
const promptDelay = 10 * time.Millisecond

// tookApart is given the prompt of each call that is not Side, on any goroutine. It has
// returned before the call's first attempt or its step is recorded.
func (c *Call) tookApart(prompt proxy.Prompt) {
	c.recordMessages(prompt)
	c.noteInput(prompt)
	key := read(c.run, func(s *State) hashKey { return s.Key })
	if req := &c.request; len(prompt.Messages) > 0 {
		c.outline = key.outline(prompt, c.results, &c.run.parts)
		c.outline.Speaker = key.sum(req.Conversation, req.Subagent)
		c.outline.Marked = !slices.Contains([]proxy.Protocol{proxy.ProtocolChat, proxy.ProtocolResponses, proxy.ProtocolGemini}, req.Protocol)
	}
}

func (c *Call) thread(s *State) Thread {
	req := &c.request
	return Thread{Session: req.Conversation, Subagent: req.Subagent, Opening: hashKey(s.Key).sum(req.Thread), Bytes: req.Bytes}
}

// Admit returns a final error for the agent if the run has halted, or must halt now.
func (c *Call) Admit() error {
	req, opts := &c.request, &c.run.opts
	// Behind OpenAI's protocols the answer may state its cost, or name the model behind an alias.
	mayTell := req.Protocol == proxy.ProtocolChat || req.Protocol == proxy.ProtocolResponses || strings.Contains(req.Upstream, "openrouter.ai")
	var objection *telemetry.Alarm
	if opts.Limits.Cost > 0 && c.billed() && !mayTell {
		if own, makers := opts.Prices.Knows(req.Upstream, req.Model); !own && !makers {
			objection = unpriced(req.Model)
		}
	}
	return read(c.run, func(s *State) error { return c.run.haltFor(opts.Limits.spent(s), objection) })
}

func (c *Call) billed() bool { return c.number != 0 && c.request.Operation != "count_tokens" }

// Checkpoints is what a step has to wait for.
type Checkpoints interface {
	// BeginStep calls begin once the workspace has been read, unless new work would not be saved.
	BeginStep(ctx context.Context, begin func() error) error
	// BeginText is like it, but does not wait for a transcript, and refuses nothing itself.
	BeginText(ctx context.Context, begin func() error) error
	// CheckClaim returns an error only if a newer pod is known to have the run.
	CheckClaim(ctx context.Context) error
}

// Release makes a step of the calls, or refuses it. When it returns, the workspace has been read, the agent
// counts as busy, and whichever pod comes next will learn of the step, unless the store is slow or failing.
func (c *Call) Release(ctx context.Context, saves Checkpoints, calls []proxy.ToolCall) error {
	c.readPrompt()
	c.run.opts.Secrets.Wait(ctx)
	var key hashKey
	keep := read(c.run, func(s *State) bool { key = s.Key; return c.run.keepsArguments(s) })
	release := &Release{Call: c.number, Conversation: c.conversation, TraceID: c.TraceID(), Tools: key.describeCalls(calls, keep, &c.run.opts.Secrets.Set)}
	err := saves.BeginStep(ctx, func() error {
		return c.begin(func(s *State) []Event {
			background := commands(slices.Clone(s.Background))
			background.released(c.request.Conversation, calls)
			release.Step, release.Thread = s.LastStep+1, c.thread(s)
			return c.run.afterSecrets(append(background.event(s), Event{Release: release})...)
		})
	})
	if err != nil {
		return err
	}
	c.noteCalls(release.Step, calls)
	wait, cancel := context.WithTimeout(ctx, maxWriteWait)
	defer cancel()
	// In this order: a successor claims the run before it reads the journal, so it sees the step or we see its claim.
	if !c.run.sync(wait) {
		cancel() // the store is not asked again, but what it has said counts
	}
	if err = cmp.Or(saves.CheckClaim(wait), ctx.Err()); err != nil {
		c.Retract()
		c.run.sync(wait)
	}
	return err
}

// ReleaseText lets an agent that declares no tools have the end of an answer, which is a step if files change after it.
func (c *Call) ReleaseText(ctx context.Context, saves Checkpoints) error {
	if read(c.run, func(s *State) bool { return s.UsesTools || s.storeless }) {
		return nil
	}
	c.readPrompt()
	return saves.BeginText(ctx, func() error {
		return c.begin(func(s *State) []Event {
			return []Event{{Text: &Release{Call: c.number, Conversation: c.conversation, TraceID: c.TraceID(), Thread: c.thread(s)}}}
		})
	})
}

// begin takes in a step's events, unless the run may have no more.
func (c *Call) begin(events func(*State) []Event) (err error) {
	c.run.with(func(s *State) []Event {
		if err = c.run.haltFor(c.run.opts.Limits.outOfSteps(s)); err != nil {
			return nil
		}
		return events(s)
	})
	return err
}

// Retract takes back the call's step, of which the agent got nothing that it can run.
func (c *Call) Retract() {
	c.run.with(func(s *State) []Event {
		if step := s.stepOf(c.number); step != nil {
			return []Event{{Finish: &Finish{Step: step.Number, Retracted: true}}}
		}
		return nil
	})
}

// Ended closes the call.
func (c *Call) Ended(res proxy.Result) {
	c.recordReply()
	c.showContent()
	if len(c.attempts) > 0 || c.number != 0 && !c.request.Side {
		answer := &Answer{
			Call: c.number, Conversation: c.conversation, Start: c.request.Start.UTC(), Model: c.request.Model, Side: c.request.Side,
			Outcome: string(res.Outcome), TurnOver: res.TurnOver, CutShort: res.CutShort, Empty: res.Empty, Recovering: res.Recovering, TraceID: c.TraceID(),
			Spent: telemetry.SplitTime(c.request.Start, &res), Recoveries: res.Retries + res.Resumes, Injected: res.Injected,
		}
		if f := res.Failure; f != nil {
			if answer.Status, answer.RequestID, answer.Error = cmp.Or(f.Status, res.Status), c.requestID, f.Code; c.recorded {
				answer.Error = c.run.opts.Secrets.Text(f.Message)
			}
			if answer.Cause, answer.Resets = string(f.Cause), f.Resets.UTC(); f.RetryAfter > 0 {
				answer.Resets = res.End.Add(f.RetryAfter).UTC()
			}
		}
		e := Event{Time: res.End.Add(-res.Gated), Answer: answer}
		if len(c.attempts) == 0 {
			// A refusal is no failed call, and is worth no write of its own: an agent may retry it without end.
			e.Answer, e.Refused = nil, answer
		}
		c.run.record(e)
	}
	var used, wasted Bill
	for i, a := range c.attempts {
		if Wasted(c.attempts, i) {
			wasted.Add(a)
		} else {
			used.Add(a)
		}
	}
	priced := len(c.attempts) > 0 && used.Cost() != nil && wasted.Cost() != nil
	res.Usage.CostUSD, res.Usage.Priced = used.Priced, priced
	res.Extra.CostUSD, res.Extra.Priced = wasted.Priced, priced
	if c.cacheBreak != nil {
		res.CacheBreak = &c.cacheBreak.CacheBreak
	}
	c.Recorder.Ended(res)
}
