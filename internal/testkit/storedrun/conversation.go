package storedrun

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"agent-sidecar/internal/run"
)

// A talk is one recorded conversation of a pod.
type talk struct {
	// call and length are those of its last request, and next are the messages that the next one adds.
	call, length int
	next         []json.RawMessage
}

type object map[string]any

func (r *Run) say(conversation, role string, blocks ...object) {
	if r.talks == nil {
		return
	}
	message, err := json.Marshal(object{"role": role, "content": blocks})
	r.must(err)
	t := cmp.Or(r.talks[conversation], new(talk))
	r.talks[conversation], t.next = t, append(t.next, message)
}

// request records a call's messages, from the run's first prompt on.
func (r *Run) request(s Step) {
	if s.Prompt != "" {
		if r.talks == nil {
			r.talks = map[string]*talk{}
		}
		r.say(s.Conversation, "user", object{"type": "text", "text": s.Prompt})
	}
	t := r.talks[s.Conversation]
	if t == nil {
		return
	}
	r.Add(run.Event{Request: &run.Request{Call: r.calls, Conversation: s.Conversation, Tools: true, Prompt: s.Prompt != ""}})
	sent := &run.Sent{Call: r.calls, Protocol: "anthropic", Base: t.call, Keep: t.length, Then: [][2]int{{r.messages + 1, r.messages + len(t.next)}}}
	for _, message := range t.next {
		r.messages++
		r.Add(run.Event{Message: &run.Message{Number: r.messages, JSON: message}})
	}
	r.Add(run.Event{Sent: sent})
	t.call, t.length, t.next = r.calls, t.length+len(t.next), nil
	r.Add(run.Event{Reply: &run.Reply{Call: r.calls, Text: s.Words}})
}

// Refuse plays a model call that the provider turns away.
func (r *Run) Refuse(conversation string, status int, cause string) {
	r.calls++
	start := r.Now
	r.Now = r.Now.Add(20 * time.Millisecond)
	r.Add(run.Event{Attempt: &run.Attempt{Call: r.calls, Conversation: conversation, Start: start, Took: r.Now.Sub(start), Model: r.Model, Cause: cause, Cost: new(0.0)}})
	r.Add(run.Event{Answer: &run.Answer{
		Call: r.calls, Conversation: conversation, Start: start, Model: r.Model, Outcome: "failed", Cause: cause,
		Status: status, RequestID: fmt.Sprint("req_", r.calls), Error: fmt.Sprint("the upstream answered ", status),
	}})
}
