package boundary

import (
	"slices"
	"time"

	"agent-sidecar/checkpoint"
)

// Memory is what a tracker needs in order to follow the same agent after the sidecar has restarted.
type Memory struct {
	Steps      checkpoint.Steps `json:"steps"`
	Open       []openStep       `json:"open"`
	Background []command        `json:"background"`
}

type openStep struct {
	Step         int       `json:"step"`
	Since        time.Time `json:"since"`
	Conversation string    `json:"conversation"`
	Subagent     string    `json:"subagent"`
	CallID       string    `json:"call_id"`
	Bytes        int64     `json:"request_bytes"`
	Delegates    bool      `json:"delegates"`
}

// Memory returns what [Tracker.Restart] takes.
func (t *Tracker) Memory() Memory {
	t.mu.Lock()
	defer t.mu.Unlock()
	m := Memory{Steps: t.ledger.Steps(), Background: slices.Clone(t.background)}
	for _, w := range t.work {
		if w.source == fromAnswer && w.phase != repeated {
			m.Open = append(m.Open, openStep{w.step, w.since, w.conversation, w.subagent, w.callID, w.bytes, w.delegates})
		}
	}
	return m
}

// Restart takes over an agent that may have been at work all along.
func (t *Tracker) Restart(m Memory) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, step := range m.Steps.Running {
		if !slices.ContainsFunc(m.Open, func(o openStep) bool { return o.Step == step }) {
			m.Steps.Held = m.Steps.Held.With(step) // it had finished, but for its transcript
		}
	}
	t.ledger.Resume(m.Steps)
	for _, o := range m.Open {
		t.ledger.Release(o.Step)
		t.add(&work{
			source: fromAnswer, phase: unseen, step: o.Step, since: o.Since,
			conversation: o.Conversation, subagent: o.Subagent, callID: o.CallID, bytes: o.Bytes, delegates: o.Delegates,
		})
	}
	t.background, t.unheard = m.Background, true
}
