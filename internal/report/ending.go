package report

import (
	"fmt"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/run"
)

// signalled is the lowest exit code by which a shell reports a signal.
const signalled = 129

// describePod says how a pod ended. beat is its last heartbeat, if it left one.
func describePod(p *run.Pod, live bool, beat time.Time, turnOver bool) Pod {
	pod := Pod{Host: p.Host, Version: p.Version, Started: p.Began, Ended: later(p.Last, beat)}
	if p.Outcome == coordinator.StartRestored {
		pod.Restored = p.Generation
	}
	switch {
	case p.Stop != nil:
		pod.Ended, pod.ExitCode = p.Last, &p.Stop.Code
		if code := p.Stop.AgentCode; code != nil && *code != 0 {
			pod.ExitCode = code
		}
		pod.State, pod.Reason = describeStop(p.Stop, turnOver)
	case live:
		pod.State, pod.Reason = Running, "its sidecar was last heard from at "+timeText(pod.Ended)
	default:
		pod.State, pod.Reason = Died, "its sidecar fell silent at "+timeText(pod.Ended)+" without stopping, as when it is killed or loses its node or its store"
	}
	if p.Halt != nil {
		pod.State, pod.Reason = Stopped, p.Halt.Message
	}
	if p.Stop != nil && p.Stop.Code != 0 {
		pod.Reason += "; not all of its work reached the store"
	}
	return pod
}

// describeStop calls a run finished only on the agent's own word: a Job that
// ends and a pod that is evicted between two turns get the same signal.
func describeStop(s *run.Stop, turnOver bool) (State, string) {
	switch code := s.AgentCode; {
	case s.Reason == "not_started":
		return Stopped, "the agent was never started"
	case s.Reason == "agent_exit" && code != nil && *code >= signalled:
		return Stopped, fmt.Sprintf("the agent was ended by signal %d", *code-signalled+1)
	case s.Reason == "agent_exit" && code != nil:
		return Finished, fmt.Sprintf("the agent exited with code %d", *code)
	case s.Reason == "agent_exit":
		return Finished, "the agent exited"
	case s.AgentDone:
		return Finished, "the agent said that it was done"
	case s.Reason == "request" && turnOver:
		return Finished, "the agent's turn was over, and the sidecar was asked to shut down"
	case s.Reason == "request":
		return Stopped, "the sidecar was asked to shut down"
	case turnOver:
		return Stopped, "the sidecar got a signal to stop, after the agent's turn was over"
	}
	return Stopped, "the sidecar got a signal to stop"
}

// silence is how long a sidecar that writes no heartbeat counts as live.
const silence = 3 * time.Minute

// describeUnrecorded says what the claims alone tell of a run's last pod.
func describeUnrecorded(info checkpoint.RunInfo) (State, string) {
	switch {
	case info.Live:
		return Running, "its sidecar was last heard from at " + timeText(info.LastBeat)
	case !info.Claimed:
		return Stopped, "no sidecar has run it, and its checkpoints were made by command"
	case info.Released:
		return Stopped, "its sidecar stopped in order, with all work saved"
	case time.Since(info.LastActive) < silence && info.LastBeat.IsZero():
		return Running, "it last stored something at " + timeText(info.LastActive)
	}
	return Died, "its sidecar fell silent at " + timeText(later(info.LastActive, info.LastBeat)) + " without saying that all work was saved"
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
