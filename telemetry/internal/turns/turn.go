package turns

import (
	"container/list"
	"context"
	"slices"
	"time"

	"agent-sidecar/proxy"
)

// TimeSplit divides time among those who took it.
type TimeSplit struct {
	Model, Recovery, Tools, Sidecar time.Duration
	// Reading is time in which the agent was slow to accept the answer.
	Reading time.Duration
}

// SplitTime splits a request's duration. What nobody else accounts for is the model's.
func SplitTime(start time.Time, res *proxy.Result) TimeSplit {
	s := TimeSplit{Recovery: res.Recovering, Sidecar: res.Overhead + res.Gated, Reading: res.Blocked}
	s.Model = max(res.End.Sub(start)-s.Recovery-s.Sidecar-s.Reading, 0)
	return s
}

type turn struct {
	key, conversation string
	agent, provider   string
	element           *list.Element
	ctx               context.Context // holds the root span, if the sidecar draws this turn

	strands   []*strand
	begun     bool
	inFlight  int
	last      time.Time
	failing   bool // its last request failed
	recovered bool
	injected  bool // a drill cut one of its requests
	part
}

// part is what one trace shows of a turn.
type part struct {
	start             time.Time
	calls, recoveries int
	spent             TimeSplit
}

// A strand is one agent's chain of requests. Subagents share their parent's
// conversation, and their requests say nothing about the parent's tools.
type strand struct {
	subagent, thread string
	lead             bool // it opened the turn

	requests, inFlight int
	lastStart          time.Time
	tools              []proxy.ToolCall // handed to the agent, and not yet reported on
	toolsSince         time.Time
}

func (s *strand) idle() bool { return s.inFlight == 0 && len(s.tools) == 0 }

func (tn *turn) strand(req *proxy.Request) *strand {
	for _, s := range tn.strands {
		// A request that builds on a stored response has no opening message.
		if s.subagent == req.Subagent && (s.thread == req.Thread || req.Thread == "") {
			return s
		}
	}
	if len(tn.strands) >= maxStrands {
		tn.retire(tn.strands[1]) // the oldest that cannot be the lead
	}
	s := &strand{subagent: req.Subagent, thread: req.Thread, lead: !tn.begun}
	tn.begun = true
	tn.strands = append(tn.strands, s)
	return s
}

func (tn *turn) retire(s *strand) {
	tn.strands = slices.DeleteFunc(tn.strands, func(other *strand) bool { return other == s })
}

func (tn *turn) add(res *proxy.Result, spent TimeSplit) {
	tn.failing = res.Failure != nil
	tn.recovered = tn.recovered || res.Outcome == proxy.OutcomeRecovered
	tn.injected = tn.injected || res.Injected
	tn.recoveries += res.Retries + res.Resumes
	tn.spent.Model += spent.Model
	tn.spent.Recovery += spent.Recovery
	tn.spent.Sidecar += spent.Sidecar
	tn.spent.Reading += spent.Reading
}

func (tn *turn) idleLimit() time.Duration {
	if slices.ContainsFunc(tn.strands, func(s *strand) bool { return len(s.tools) > 0 }) {
		return toolTimeout
	}
	return idleTimeout
}

func (tn *turn) success() Outcome {
	if tn.recovered {
		return Recovered
	}
	return Complete
}

func (tn *turn) interrupted() Outcome {
	if tn.failing {
		return Failed
	}
	return Unfinished
}
