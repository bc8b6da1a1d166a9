package supervise

import (
	"slices"
	"syscall"
	"time"

	"agent-sidecar/internal/agents"
)

// markVariable is inherited by all that an agent starts, so that its orphans can be found.
const markVariable = "AGENT_SIDECAR_PROCESS"

// A member is a live process, as the system lists it.
type member struct {
	pid, parent int
	began       time.Time
	// frozen is whether a signal has stopped it.
	frozen  bool
	environ agents.Env
}

// family returns the agent and all that it has started. known are its members from an earlier look, which may be orphans by now.
func (p *process) family(known []member) (found []member) {
	all, in := listProcesses(), map[int]bool{}
	for grown := true; grown; {
		grown = false
		for _, m := range all {
			same := func(k member) bool { return k.pid == m.pid && k.began.Equal(m.began) }
			if !in[m.pid] && (slices.Contains(m.environ, p.mark) || in[m.parent] || m.pid == p.os.Pid && !closed(p.exited) || slices.ContainsFunc(known, same)) {
				in[m.pid], found, grown = true, append(found, m), true
			}
		}
	}
	return found
}

// end stops the agent and all that it has started, by force once grace is over.
func (p *process) end(grace time.Duration) {
	const poll, unkillable = 50 * time.Millisecond, 2 * time.Second
	left := p.family(nil)
	send := func(signal syscall.Signal) {
		for _, m := range left {
			_ = syscall.Kill(m.pid, signal) // it may just have exited
		}
	}
	send(syscall.SIGTERM)
	send(syscall.SIGCONT)
	for start := time.Now(); len(left) > 0 && time.Since(start) < grace+unkillable; time.Sleep(poll) {
		if left = p.family(left); time.Since(start) >= grace {
			send(syscall.SIGKILL)
		}
	}
	_ = p.os.Kill() // in case the system lists no processes
	<-p.exited
}
