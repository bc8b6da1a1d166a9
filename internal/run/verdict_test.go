package run

import (
	"slices"
	"testing"
	"time"
)

// plot is what happens in a pod, a second apart. Calls are numbered as they come.
type plot []Event

func asks(conversation string) plot {
	return plot{{Request: &Request{Conversation: conversation, Thread: Thread{Session: conversation}, Tools: true}}}
}

func gets(a Answer) plot { return plot{{Answer: &a}} }

func calls(tool string) plot {
	return slices.Concat(asks("main"), plot{{Release: &Release{Step: 1, Tools: []ToolCall{{Name: tool}}}}}, gets(Answer{}))
}

func exits(e Exit) plot { return plot{{Exit: &e}} }

func (events plot) fold() *State {
	s, at, call := new(State), time.Unix(1e9, 0), 0
	for _, e := range events {
		switch {
		case e.Request != nil:
			call++
			e.Request = new(*e.Request)
			e.Request.Call = call
		case e.Answer != nil:
			e.Answer = new(*e.Answer)
			e.Answer.Call = call
		case e.Release != nil:
			e.Release.Call = call
		case e.Attempt != nil:
			e.Attempt.Call = call
		}
		at = at.Add(time.Second)
		e.Time = at
		s.Apply(e)
	}
	return s
}

func TestVerdicts(t *testing.T) {
	var (
		claude  = plot{{Launch: &Launch{Agent: "claude", Supervised: true}}}
		person  = plot{{Launch: &Launch{Agent: "claude", Interactive: true}}}
		unknown = plot{{Launch: new(Launch)}}
		answers = slices.Concat(asks("main"), gets(Answer{TurnOver: true}))
		outage  = slices.Concat(asks("main"), gets(Answer{Cause: "overloaded"}))
		aside   = plot{{Request: &Request{Conversation: "summary"}}}
		sigterm = plot{{Stop: &Stop{Reason: "signal"}}}
		well    = exits(Exit{})
	)
	for name, c := range map[string]struct {
		plot  []plot
		state Condition
		cause Cause
		code  int // -1 for none
	}{
		"serve, after an answer":        {[]plot{answers, sigterm}, Finished, CauseAnswered, -1},
		"serve, in a tool":              {[]plot{calls("Bash"), sigterm}, Stopped, CauseSignal, -1},
		"serve, with another in a tool": {[]plot{calls("Bash"), asks("other"), gets(Answer{}), sigterm}, Stopped, CauseSignal, -1},
		"serve, in a call":              {[]plot{answers, asks("main"), sigterm}, Stopped, CauseSignal, -1},
		"serve, after an outage":        {[]plot{outage, sigterm}, Failed, "overloaded", -1},
		"a tool that ends the task":     {[]plot{claude, calls("StructuredOutput"), well}, Finished, CauseAnswered, 0},
		"nothing to add to that":        {[]plot{claude, calls("StructuredOutput"), asks("main"), gets(Answer{Empty: true}), well}, Finished, CauseAnswered, 0},
		"another agent's such tool":     {[]plot{claude, calls("structured_output"), well}, Failed, CauseUnfinished, 11},
		"a hook that ends it":           {[]plot{claude, calls("Bash"), exits(Exit{Meant: true})}, Finished, CauseExited, 0},
		"a failed summary at the end":   {[]plot{claude, answers, aside, gets(Answer{Cause: "overloaded"}), well}, Finished, CauseAnswered, 0},
		"a memory left half written":    {[]plot{claude, answers, asks("memory"), well}, Finished, CauseAnswered, 0},
		"a failed compaction":           {[]plot{claude, calls("Bash"), aside, gets(Answer{Cause: "overloaded"}), exits(Exit{Code: 1})}, Failed, "overloaded", 1},
		"a title after the outage":      {[]plot{claude, outage, aside, gets(Answer{}), well}, Failed, "overloaded", 11},
		"no patience for a recovery": {
			[]plot{claude, asks("main"), {{Attempt: &Attempt{Cause: "stall"}}}, gets(Answer{Outcome: "cancelled"}), exits(Exit{Code: 1})}, Failed, "stall", 1,
		},
		"its own limit after an outage":  {[]plot{claude, outage, calls("Bash"), exits(Exit{Code: 53})}, Failed, CauseAgentError, 53},
		"Ctrl-C, taken for a good end":   {[]plot{claude, calls("Bash"), exits(Exit{For: CauseInterrupt})}, Stopped, CauseInterrupt, 0},
		"SIGTERM, taken for a good end":  {[]plot{claude, calls("Bash"), exits(Exit{For: CauseSignal})}, Stopped, CauseSignal, 143},
		"a person leaves in mid-turn":    {[]plot{person, calls("Bash"), well}, Stopped, CauseInterrupt, 0},
		"an unknown program's last tool": {[]plot{unknown, calls("submit"), well}, Finished, CauseExited, 0},
	} {
		v := slices.Concat(c.plot...).fold().Verdict(true)
		if v.State != c.state || v.Cause != c.cause || (v.Code == nil) != (c.code < 0) || v.Code != nil && *v.Code != c.code {
			t.Errorf("%s: got %+v", name, v)
		}
	}
}

func TestOnlyAStoredResultMakesATaskFinished(t *testing.T) {
	launch := plot{{Launch: &Launch{Supervised: true, Task: "task"}}}
	done := slices.Concat(launch, asks("main"), gets(Answer{}), exits(Exit{}))
	for name, c := range map[string]struct {
		then    plot
		repeats bool
	}{
		"the pod stopped":     {plot{{Stop: new(Stop)}}, true},
		"the wrapper said so": {plot{{Stored: true}}, true},
		"the pod died":        {nil, false},
		"the save failed":     {plot{{Stop: &Stop{Code: 3}}}, false},
		"it was asked again":  {slices.Concat(plot{{Stop: new(Stop)}, {Start: new(Start)}}, asks("main")), false},
	} {
		if s := slices.Concat(done, c.then, plot{{Start: new(Start)}}, launch).fold(); s.Agent.Repeats != c.repeats {
			t.Errorf("%s: got %+v", name, s.Verdict(true))
		}
	}
	if v := done.fold().Verdict(false); v.State != Died {
		t.Errorf("a pod that died before its last save is %s", v.State)
	}
}

func TestWaitsGrowAndKeepWithinTheirBounds(t *testing.T) {
	now := time.Unix(1e9, 0)
	for _, c := range []struct {
		waits                int
		lasted, resets, want time.Duration
		jitter               float64
	}{
		{want: 2 * time.Second},
		{waits: 3, jitter: 1, want: 12 * time.Second},
		{waits: 500, want: 2 * time.Minute},
		{waits: 500, lasted: 59 * time.Minute, want: time.Minute},
		{resets: 10 * time.Minute, jitter: 0.5, want: 10*time.Minute + time.Second},
	} {
		a := Agent{Launch: &Launch{Patience: Patience{Wait: time.Hour}}, Waits: c.waits, Outage: now.Add(-c.lasted), Refusal: &Refusal{Resets: now.Add(c.resets)}}
		if got := a.resumeAt("overloaded", now, c.jitter).Sub(now); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestTheTimeBetweenPodsIsNotTheRuns(t *testing.T) {
	pod := plot{{Start: new(Start)}, {Stored: true}, {Stop: new(Stop)}}
	if got := slices.Concat(pod, pod).fold().Totals.Time; got != 4*time.Second {
		t.Errorf("got %v", got)
	}
}

func TestALoopThatTheAgentLeavesIsNoProgress(t *testing.T) {
	step := func(hash string) plot {
		return slices.Concat(asks("main"), plot{{Release: &Release{Step: 1, Tools: []ToolCall{{Hash: hash}}}}})
	}
	for hash, want := range map[string]Condition{"same": Failed, "another": Running} {
		s := slices.Concat(plot{{Launch: &Launch{Supervised: true, Patience: Patience{Restarts: 1}}}}, step("same"), exits(Exit{}),
			plot{{Wait: &Wait{Cause: CauseUnfinished}}, {Restart: new(Restart)}}, step(hash), plot{{Finish: &Finish{Step: 1}}}, step("same"), exits(Exit{})).fold()
		if v := s.Verdict(true); v.State != want {
			t.Errorf("after %s call: %+v", hash, v)
		}
	}
}
