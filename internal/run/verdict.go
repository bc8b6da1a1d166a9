package run

import (
	"cmp"
	"fmt"
	"syscall"
	"time"

	"agent-sidecar/recovery"
)

// A Condition says how a run stands.
type Condition string

// The conditions.
const (
	Running  Condition = "running"
	Finished Condition = "finished"
	Failed   Condition = "failed"
	Stopped  Condition = "stopped" // by a signal, a limit or the loop alarm
	Died     Condition = "died"    // its last pod fell silent without stopping
)

// A Cause says why in a word, and can be a metric's label. Beside these it
// may be a [recovery.Cause], the key of a limit, or the kind of an alarm.
type Cause string

// The causes.
const (
	CauseAnswered    Cause = "answered"
	CauseExited      Cause = "exited"
	CauseAgentError  Cause = "agent_error"
	CauseCrash       Cause = "crash"
	CauseHung        Cause = "hung"
	CauseUnfinished  Cause = "unfinished"
	CauseEmptyAnswer Cause = "empty_answer"
	CauseSignal      Cause = "signal"
	CauseInterrupt   Cause = "interrupt"
	CauseRequest     Cause = "request"
	CauseNotStarted  Cause = "not_started"
	CauseSilent      Cause = "silent"
	CauseTime        Cause = "max_run_time"
)

func (c Cause) isOutage() bool {
	return recovery.Cause(c).Transient() || c == Cause(recovery.CauseQuota)
}

const (
	// ExitFailed takes the place of an agent's 0 where the task was not done.
	ExitFailed = 11
	// A shell reports a signal as its number plus signalled.
	signalled, lastSignal = 128, 64
)

// A Verdict is how a run stands, and why.
type Verdict struct {
	State Condition `json:"state"`
	Cause Cause     `json:"cause,omitempty"`
	// Reason completes the state in a sentence. It holds nothing that the agent or the model wrote.
	Reason string `json:"reason"`
	// Code is what run or wrap exits with if the work is saved. It is nil unless the agent was seen to end.
	Code *int `json:"exit_code,omitempty"`
}

// Verdict returns how the run stands. live is whether its newest pod is still heard from.
func (s *State) Verdict(live bool) Verdict {
	v := cmp.Or(s.Pod, new(Pod)).Verdict(live)
	if w := s.Agent.Wait; w != nil && v.State == Running {
		v.Cause, v.Reason = w.Cause, fmt.Sprintf("%s; the agent will be resumed at %s", s.Agent.trouble().Reason, clockText(w.Until))
	}
	return v
}

// Verdict returns how a pod ended, or that it has not.
func (p *Pod) Verdict(live bool) Verdict {
	switch {
	// A task is not finished if its result has died with the pod.
	case p.Ending != nil && (p.Ending.State != Finished || live || p.Stored || p.Stop != nil):
		return *p.Ending
	case p.Halt != nil:
		return p.Halt.verdict()
	case live:
		return Verdict{State: Running, Reason: "the agent has not ended"}
	}
	return Verdict{State: Died, Cause: CauseSilent, Reason: "its sidecar fell silent without stopping, as when it is killed or loses its node or its store"}
}

func (a *Alarm) verdict() Verdict {
	return Verdict{State: Stopped, Cause: Cause(cmp.Or(a.Limit, string(a.Kind))), Reason: a.Message}
}

func clockText(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// judge returns how the run has ended, or nil if it has not, or if its agent is to be resumed.
func (s *State) judge(now time.Time) *Verdict {
	a, stop := &s.Agent, s.Pod.Stop
	switch {
	case a.Repeats:
		return &Verdict{State: Finished, Cause: CauseAnswered, Reason: "this task had been finished before, so the agent was not started", Code: new(0)}
	case a.Exit == nil && stop == nil:
		return nil
	case a.Exit == nil:
		return new(s.byTraffic(now))
	}
	v, code, supervised := s.byExit(), a.Exit.Code, a.launch().Supervised
	if v.State == Failed && supervised {
		if objection, resumes := a.objection(v.Cause, now); objection != "" {
			v.Reason += "; " + objection
		} else if resumes && stop == nil {
			return nil
		} else if resumes {
			return &Verdict{State: Stopped, Cause: CauseSignal, Reason: "the sidecar was stopped before the agent could be resumed"}
		}
	}
	switch {
	case v.State == Finished:
		code = 0
	case !supervised, v.Cause == CauseInterrupt:
	case v.Cause == CauseSignal, v.Cause == CauseRequest:
		code = cmp.Or(code, signalled+int(syscall.SIGTERM))
	case code == 0, a.Exit.For != "": // the code of an agent that we ended is ours
		code = ExitFailed
	}
	v.Code = &code
	return &v
}

// byExit judges an agent that has ended, as if it could not be resumed.
func (s *State) byExit() Verdict {
	a, exit, launch := &s.Agent, s.Agent.Exit, s.Agent.launch()
	switch {
	case a.done() && exit.For == CauseHung:
		return Verdict{State: Finished, Cause: CauseHung, Reason: fmt.Sprintf("the agent gave its answer, and was ended when it had then done nothing for %v", launch.Idle)}
	case a.done() && (exit.Code == 0 || exit.For == CauseTime):
		return Verdict{State: Finished, Cause: CauseAnswered, Reason: "the agent gave its answer"}
	case s.Pod.Halt != nil:
		return s.Pod.Halt.verdict()
	case exit.For == CauseSignal:
		return Verdict{State: Stopped, Cause: CauseSignal, Reason: "the sidecar got a signal to stop"}
	case exit.For == CauseRequest:
		return Verdict{State: Stopped, Cause: CauseRequest, Reason: "the sidecar was asked to shut down"}
	case exit.For == CauseHung: // its code only answers our signal, and Qwen Code's is that of an interrupt
	case exit.For == CauseInterrupt, exit.Code == signalled+int(syscall.SIGINT):
		return Verdict{State: Stopped, Cause: CauseInterrupt, Reason: "the agent was interrupted"}
	case exit.Code == signalled+int(syscall.SIGPIPE):
		return Verdict{State: Stopped, Cause: CauseInterrupt, Reason: "the agent's output was closed"}
	case exit.Code != 0, exit.For != "", a.Refusal != nil && a.Refusal.Own:
	case launch.Interactive && a.Progress != silent:
		return Verdict{State: Stopped, Cause: CauseInterrupt, Reason: "the agent was left in the middle of a turn"}
	case !launch.Supervised, a.Progress == silent, exit.Meant && a.Progress != empty:
		// An unknown program's last tool may be its way to end.
		return Verdict{State: Finished, Cause: CauseExited, Reason: "the agent exited with code 0"}
	}
	return a.trouble()
}

// trouble says what went wrong with an agent that has ended without doing its task.
func (a *Agent) trouble() Verdict {
	exit := cmp.Or(a.Exit, new(Exit))
	failed := func(cause Cause, format string, args ...any) Verdict {
		return Verdict{State: Failed, Cause: cause, Reason: fmt.Sprintf(format, args...)}
	}
	switch signal := exit.Code - signalled; {
	case exit.For == "" && signal > 0 && signal <= lastSignal:
		return failed(CauseCrash, "the agent was killed by signal %d", signal)
	case a.Refusal != nil && !a.done():
		return a.Refusal.verdict()
	case exit.For == CauseHung:
		return failed(CauseHung, "the agent made no model call, ran no tool and printed nothing for %v", a.launch().Idle)
	case a.Progress == empty && !a.done():
		return failed(CauseEmptyAnswer, "the agent exited after an empty answer from the model")
	case exit.Code != 0:
		return failed(CauseAgentError, "the agent exited with code %d", exit.Code)
	case a.Progress == inStep:
		return failed(CauseUnfinished, "the agent exited with code 0 before it had sent its last step's results")
	}
	return failed(CauseUnfinished, "the agent exited with code 0 before the model had given a whole answer")
}

func (r *Refusal) verdict() Verdict {
	v := Verdict{State: Failed, Cause: Cause(r.Cause), Reason: fmt.Sprintf("the agent's last model call failed (%s)", r.Cause)}
	if !r.Resets.IsZero() {
		v.Reason += ", and the provider will serve again at " + clockText(r.Resets)
	}
	return v
}

// objection names the bound that forbids a resume. resumes is whether the cause is one that a resume can mend.
func (a *Agent) objection(cause Cause, now time.Time) (objection string, resumes bool) {
	p := a.launch().Patience
	switch outage := cause.isOutage() && a.Refusal.passes(); {
	case outage && p.Wait == 0:
		return "--max-wait is 0", true
	case outage && a.Refusal.Resets.After(a.deadline()):
		return fmt.Sprintf("that is later than --max-wait of %v allows", p.Wait), true
	case outage && !now.Before(a.deadline()):
		return fmt.Sprintf("the outage has outlasted --max-wait of %v", p.Wait), true
	case outage:
		return "", true
	case cause != CauseCrash && cause != CauseHung && cause != CauseUnfinished && cause != CauseEmptyAnswer:
		return "", false
	case a.Restarts >= p.Restarts:
		return fmt.Sprintf("--max-restarts allows %d resumes with no step finished between them", p.Restarts), true
	}
	return "", true
}

// deadline is when an outage has been waited for long enough.
func (a *Agent) deadline() time.Time { return a.Outage.Add(a.launch().Wait) }

// byTraffic judges a pod that stopped without seeing its agent end.
func (s *State) byTraffic(now time.Time) Verdict {
	a, stop := &s.Agent, s.Pod.Stop
	switch {
	case stop.Reason == string(CauseNotStarted):
		return Verdict{State: Stopped, Cause: CauseNotStarted, Reason: "the agent was never started"}
	case s.Pod.Halt != nil:
		return s.Pod.Halt.verdict()
	case a.Launch != nil: // the agent has outlasted the stop
	case a.Refusal != nil && a.Refusal.Own:
		return a.Refusal.verdict()
	case a.done() && !s.anyWork(now, running, cutShort):
		return Verdict{State: Finished, Cause: CauseAnswered, Reason: "the agent gave its answer"}
	case a.Progress == empty:
		return Verdict{State: Failed, Cause: CauseEmptyAnswer, Reason: "the model's last answer was empty"}
	case stop.AgentDone && !s.anyWork(now, cutShort), stop.Reason == "agent_exit":
		return Verdict{State: Finished, Cause: CauseExited, Reason: "the agent said that it was done"}
	}
	if stop.Reason == string(CauseRequest) {
		return Verdict{State: Stopped, Cause: CauseRequest, Reason: "the sidecar was asked to shut down"}
	}
	return Verdict{State: Stopped, Cause: CauseSignal, Reason: "the sidecar got a signal to stop"}
}
