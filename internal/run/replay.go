package run

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/plain"
	"agent-sidecar/proxy"
)

// A Replay is the file that $SIDECAR_CONVERSATION names. Its JSON is a contract.
type Replay struct {
	Protocol proxy.Protocol `json:"protocol"`
	// Step is the last whose results are among the messages, or 0.
	Step int `json:"step"`
	// Masked and Cut are whether any message is.
	Masked   bool              `json:"masked"`
	Cut      bool              `json:"cut"`
	Previous string            `json:"previous_response_id,omitempty"`
	Stored   string            `json:"conversation,omitempty"`
	Messages []json.RawMessage `json:"messages"`
}

// A replayer finds the last request of the agent's own conversation that a restored workspace agrees with.
type replayer struct {
	held checkpoint.StepSet
	pod  *replayedPod
	// tools is whether any request has declared them.
	tools bool
	// points are the requests that could be sent again, oldest first.
	points []replayPoint
}

type replayedPod struct {
	// began are the steps that it began with.
	began    checkpoint.StepSet
	messages map[int]*Message
	newest   int
	sent     map[int]*Sent
	// inner has each conversation, and whether it began within another's tool. last has its latest step.
	inner map[string]bool
	last  map[string]int
}

type replayPoint struct {
	pod          *replayedPod
	call, step   int
	conversation string
	// released is the last step of any conversation by then.
	released int
}

func (r *replayer) Observe(h *History, e Event) {
	if e.Start != nil || r.pod == nil {
		last := map[string]int{}
		if e.Start != nil && r.pod != nil && h.Unheard {
			last = r.pod.last // the agent has lived on
		}
		r.pod = &replayedPod{
			began:    slices.Clone(h.Saved),
			messages: map[int]*Message{}, sent: map[int]*Sent{}, inner: map[string]bool{}, last: last,
		}
	}
	p := r.pod
	switch {
	case e.Release != nil:
		p.last[e.Release.Conversation] = e.Release.Step
	case e.Effect != nil && h.open(e.Effect.Step) != nil:
		// Only the read after a request shows that the answer before it was a step.
		step := h.open(e.Effect.Step)
		p.last[step.Conversation] = step.Number
		for i := len(r.points) - 1; i >= 0 && r.points[i].pod == p && r.points[i].call > step.Call; i-- {
			if point := &r.points[i]; point.conversation == step.Conversation {
				point.step, point.released = step.Number, step.Number
			}
		}
	case e.Finish != nil && e.Finish.Retracted:
		for name, step := range p.last {
			if step == e.Finish.Step {
				delete(p.last, name)
			}
		}
	case e.Request != nil:
		name := e.Request.Conversation
		if _, seen := p.inner[name]; !seen {
			p.inner[name] = strings.Contains(name, "/") || !e.Request.Results && slices.ContainsFunc(h.Open, func(s *Step) bool {
				return s.Conversation != name && s.Finished.IsZero() && !s.IsText && !s.Inherited
			})
		}
		// An agent that declares tools has none when it asks for a title or a summary.
		if r.tools = r.tools || e.Request.Tools; !p.inner[name] && len(p.began.Minus(r.held)) == 0 && e.Request.Tools == r.tools {
			r.points = append(r.points, replayPoint{p, e.Request.Call, p.last[name], name, h.LastStep})
		}
	case e.Message != nil:
		p.messages[e.Message.Number], p.newest = e.Message, p.newest+1
	case e.Sent != nil:
		p.sent[e.Sent.Call] = e.Sent
	}
}

// replay returns nil if no request will do. released is as in [replayPoint].
func (r *replayer) replay() (_ *Replay, released int) {
	for _, point := range slices.Backward(r.points) {
		if point.step == 0 || r.held.Has(point.step) {
			if replay := point.pod.rebuild(point.call); replay != nil {
				if replay.Step = point.step; len(point.pod.began) > 0 {
					replay.Step = max(point.step, point.pod.began[len(point.pod.began)-1][1])
				}
				return replay, point.released
			}
		}
	}
	return nil, 0
}

// rebuild returns nil unless the journal has all of a call's messages.
func (p *replayedPod) rebuild(call int) *Replay {
	s := p.sent[call]
	if s == nil {
		return nil
	}
	replay := &Replay{Protocol: s.Protocol, Previous: s.Previous, Stored: s.Stored}
	wanted := s.Keep
	for _, r := range s.Then {
		wanted += r[1] - r[0] + 1
	}
	// A base was recorded before the call that names it, so there are no more links than calls.
	for range len(p.sent) {
		if wanted <= 0 || s == nil {
			break
		}
		numbers := s.numbers(p.newest)
		if wanted-s.Keep > len(numbers) {
			return nil
		}
		for _, n := range slices.Backward(numbers[:max(wanted-s.Keep, 0)]) {
			m := p.messages[n]
			if m == nil {
				return nil
			}
			replay.Messages, replay.Masked, replay.Cut = append(replay.Messages, m.JSON), replay.Masked || m.Masked, replay.Cut || m.Cut
		}
		wanted, s = min(wanted, s.Keep), p.sent[s.Base]
	}
	if slices.Reverse(replay.Messages); wanted > 0 || replay.Messages == nil {
		return nil
	}
	return replay
}

// replays reports whether a restore is worth reading the whole journal for. An agent with a transcript goes on from that.
func (r *Recorder) replays(s *State) bool {
	if chosen := r.opts.Conversation; chosen != nil {
		return *chosen
	}
	return r.opts.Arguments == ArgumentsAlways && !s.Transcript
}

// Replay returns the conversation that goes with these steps of a run, if there is one, and what the model must be told of it.
func (r *Recorder) Replay(ctx context.Context, of Source, held checkpoint.StepSet) (file []byte, note string) {
	if !r.replays(new(State)) {
		return nil, ""
	}
	replayer := &replayer{held: held}
	h, err := Load(ctx, of, r.opts.Prices, replayer)
	if !r.replays(&h.State) {
		return nil, ""
	}
	h.Mask(&r.opts.Secrets.Set)
	return replayer.file(h, err)
}

// file is given what came of reading the journal, masked.
func (r *replayer) file(h *History, unread error) (file []byte, note string) {
	if unread != nil {
		return nil, "Your earlier conversation could not be read. Look at the workspace to see what is done already."
	}
	replay, released := r.replay()
	if replay == nil {
		return nil, ""
	}
	var lines []string
	for _, step := range h.Steps[h.after(released):] {
		for _, call := range step.Tools {
			if r.held.Has(step.Number) {
				lines = append(lines, plain.Line(fmt.Sprintf("- Step %d: %s %s", step.Number, call.Name, call.Arguments)))
			}
		}
	}
	if lines != nil {
		note = "These tool calls are done, and their changes are in the workspace, even if your conversation does not show them:\n" + strings.Join(lines[max(len(lines)-maxNoted, 0):], "\n")
	}
	file, _ = json.Marshal(replay) // the messages have just been decoded
	return append(file, '\n'), note
}
