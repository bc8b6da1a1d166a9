package report

import (
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run"
)

// A Restart is a resume of the agent within a pod.
type Restart struct {
	Time  time.Time `json:"time"`
	Cause run.Cause `json:"cause"`
}

// describePod says how a pod ended. beat is its last heartbeat, if it left one.
func describePod(p *run.Pod, v run.Verdict, beat time.Time) Pod {
	pod := Pod{
		Host: p.Host, Version: p.Version, Started: p.Began, Ended: later(p.Last, beat),
		State: State(v.State), Cause: v.Cause, Reason: v.Reason, ExitCode: v.Code,
	}
	if p.Outcome == coordinator.StartRestored {
		pod.Restored = p.Generation
	}
	if p.Stop == nil {
		if v.State == run.Running || v.State == run.Died {
			pod.Reason += "; it was last heard from at " + plain.Time(pod.Ended)
		}
		return pod
	}
	if pod.Ended = p.Last; v.Code == nil || *v.Code == 0 {
		pod.ExitCode = &p.Stop.Code
	}
	if p.Stop.Code != 0 {
		pod.Reason += "; not all of its work reached the store"
	}
	return pod
}

// silence is how long a sidecar that writes no heartbeat counts as live.
const silence = 3 * time.Minute

// describeUnrecorded says what the claims alone tell of a run's last pod.
func describeUnrecorded(info checkpoint.RunInfo) (State, string) {
	switch {
	case info.Live:
		return Running, "its sidecar was last heard from at " + plain.Time(info.LastBeat)
	case !info.Claimed:
		return Stopped, "no sidecar has run it, and its checkpoints were made by command"
	case info.Released:
		return Stopped, "its sidecar stopped in order, with all work saved"
	case time.Since(info.LastActive) < silence && info.LastBeat.IsZero():
		return Running, "it last stored something at " + plain.Time(info.LastActive)
	}
	return Died, "its sidecar fell silent at " + plain.Time(later(info.LastActive, info.LastBeat)) + " without saying that all work was saved"
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
