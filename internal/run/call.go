package run

import (
	"cmp"
	"context"
	"strings"

	"agent-sidecar/internal/run/journal"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

// Requests returns the observer for a proxy. It passes each record on to next,
// a result with its cost filled in.
func (r *Recorder) Requests(next proxy.Observer) proxy.Observer { return requests{r, next} }

type requests struct {
	*Recorder
	next proxy.Observer
}

func (o requests) Begin(req proxy.Request) proxy.Recorder {
	c := &Call{Recorder: o.next.Begin(req), run: o.Recorder, request: req}
	o.calls.begin(c)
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

	attempts []*journal.Attempt
	// latest is the whole bill of the last generation, which a cursor may correct.
	latest journal.Attempt
}

// Arrived notes a model call that the observer of [Recorder.Requests] has seen
// begin. finished is the step whose results it brings, or 0.
func (r *Recorder) Arrived(a proxy.Arrival, finished int) *Call {
	r.opts.Secrets.Look()
	finish, conversation := r.steps.finish(finished, a.Results)
	if finish != nil {
		r.watch.record(journal.Entry{Finish: finish})
	}
	return r.calls.admit(a.Request, conversation)
}

// Admit returns a final error for the agent if the run has halted, or must halt now.
func (c *Call) Admit() error {
	req, opts := &c.request, &c.run.opts
	// Behind OpenAI's protocols the answer may state its cost, or name the model behind an alias.
	mayTell := req.Protocol == proxy.ProtocolChat || req.Protocol == proxy.ProtocolResponses || strings.Contains(req.Upstream, "openrouter.ai")
	var objection *telemetry.Alarm
	if opts.Limits.Cost > 0 && c.billed() && !mayTell && !opts.Prices.Knows(req.Upstream, req.Model) {
		objection = unpriced(req.Model)
	}
	return c.run.watch.admit(objection)
}

func (c *Call) billed() bool { return c.number != 0 && c.request.Operation != "count_tokens" }

// Release writes a step before the agent gets its calls, or refuses it. It waits
// for the store only briefly, and a store that fails is no error.
func (c *Call) Release(ctx context.Context, step int, calls []proxy.ToolCall) error {
	release := &journal.Release{Step: step, Call: c.number, Conversation: c.conversation, TraceID: c.TraceID()}
	c.run.opts.Secrets.Wait(ctx)
	c.run.steps.release(release, calls, &c.run.opts.Secrets.Set)
	c.run.markSecrets()
	if err := c.run.watch.release(release); err != nil {
		c.run.steps.retract(step)
		return err
	}
	if _, writer, _ := c.run.watch.state(); writer != nil {
		ctx, cancel := context.WithTimeout(ctx, maxWriteWait)
		defer cancel()
		_ = writer.Sync(ctx) // the writer keeps the entry, and reports a failure itself
	}
	return nil
}

// Delivered notes that the agent now has the calls of a released step.
func (c *Call) Delivered(step int) { c.run.steps.delivered(step) }

// Retract takes back a step that never reached the agent.
func (c *Call) Retract(step int) {
	c.run.steps.retract(step)
	c.run.watch.record(journal.Entry{Finish: &journal.Finish{Step: step, Retracted: true}})
}

// Attempted counts one send.
func (c *Call) Attempted(a proxy.Attempt) {
	if c.billed() {
		entry := c.bill(a)
		c.attempts = append(c.attempts, entry)
		c.run.watch.record(journal.Entry{Time: a.End, Attempt: entry})
	}
	c.Recorder.Attempted(a)
}

func (c *Call) bill(a proxy.Attempt) *journal.Attempt {
	u := a.Usage
	entry := journal.Attempt{
		Call: c.number, Conversation: c.conversation, Start: a.Start.UTC(), Took: a.End.Sub(a.Start),
		Host: a.Upstream, Model: c.request.Model, Method: string(a.Method),
		Tokens:    price.Tokens{Input: u.Input, Output: u.Output, CacheRead: u.CacheRead, CacheWrite: u.CacheWrite, CacheWrite1h: u.CacheWriteLong},
		Estimated: u.Estimated,
	}
	if a.Model != entry.Model {
		entry.Served = a.Model
	}
	if a.Failure != nil {
		entry.Cause = string(a.Failure.Cause)
	}
	if u.Priced {
		entry.Cost = &u.CostUSD
	} else if entry.Tokens == (price.Tokens{}) {
		entry.Cost = new(0.0)
	} else if usd, known := c.run.opts.Prices.Cost(a.Upstream, a.Start, entry.Tokens, a.Model, entry.Model); known {
		entry.Cost = &usd
	}

	if a.Method != proxy.MethodCursor {
		c.latest = entry
		return &entry
	}
	// A cursor reads on in the same generation, so at best it has a better count of it.
	before := c.latest
	if u.Input > 0 && !u.Estimated {
		c.latest = entry
	}
	entry.Tokens, entry.Estimated = c.latest.Tokens.Minus(before.Tokens), false
	if entry.Cost = nil; c.latest.Cost != nil {
		entry.Cost = new(*c.latest.Cost - *cmp.Or(before.Cost, new(0.0)))
	}
	return &entry
}

// Ended closes the call.
func (c *Call) Ended(res proxy.Result) {
	c.run.calls.end(c)
	// A refusal is not written: an agent may retry it without end.
	if len(c.attempts) > 0 {
		answer := &journal.Answer{
			Call: c.number, Conversation: c.conversation, Start: c.request.Start.UTC(), Model: c.request.Model, Side: c.request.Side,
			Outcome: string(res.Outcome), TurnOver: res.TurnOver, Recovering: res.Recovering, TraceID: c.TraceID(),
		}
		if res.Failure != nil {
			answer.Cause = string(res.Failure.Cause)
		}
		c.run.watch.record(journal.Entry{Time: res.End.Add(-res.Gated), Answer: answer})
	}
	var used, wasted journal.Bill
	for i, a := range c.attempts {
		if journal.Wasted(c.attempts, i) {
			wasted.Add(a)
		} else {
			used.Add(a)
		}
	}
	priced := len(c.attempts) > 0 && used.Cost() != nil && wasted.Cost() != nil
	res.Usage.CostUSD, res.Usage.Priced = used.Priced, priced
	res.Extra.CostUSD, res.Extra.Priced = wasted.Priced, priced
	c.Recorder.Ended(res)
}
