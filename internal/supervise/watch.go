package supervise

import (
	"cmp"
	"io/fs"
	"os"
	"slices"
	"time"

	"agent-sidecar/internal/run"
	"agent-sidecar/internal/server"
)

const (
	// endGrace is how long an agent gets between our SIGTERM and SIGKILL.
	endGrace = 2 * time.Second
	// interruptGrace leaves time for a save, since a CI runner that cancels a job kills it 10 s after its SIGINT.
	interruptGrace = 6 * time.Second
	// longestCall is how long a step that has started no process is believed to be running a tool.
	longestCall = time.Hour
	// startUp is the time in which an agent starts its own helpers, which are no tools.
	startUp = 15 * time.Second
)

// watch returns when the agent has ended, with the cause if we ended it.
func (s *supervisor) watch(out *output) run.Cause {
	const fastest, slowest = 20 * time.Millisecond, time.Second
	poll := min(max(cmp.Or(s.outlook.Idle/10, slowest), fastest), slowest)
	ticker := time.NewTicker(poll)
	defer ticker.Stop()
	agent := s.agent
	var last signs
	var quiet time.Duration
	var bypass bypassWatch
	var overdue <-chan time.Time
	for asked := s.signals.any.Done(); ; {
		select {
		case <-agent.exited:
			return ""
		case <-asked:
			// A person at a terminal can wait, or press Ctrl-C again.
			if asked = nil; s.launch.Supervised && s.signals.asked() == run.CauseInterrupt && !inForeground() {
				overdue = time.After(interruptGrace)
			}
		case <-overdue:
			agent.end(endGrace / 4)
		case <-s.kill:
			agent.end(0)
		case <-ticker.C:
			if s.tell(run.News{}) != nil {
				continue
			}
			if bypass.look(s); !s.launch.Supervised || asked == nil {
				continue
			}
			cause := s.outlook.End
			// Polls are counted, not hours, so that time in which we were suspended too is not held against the agent.
			quiet += poll
			if now := s.signs(out); now != last || s.outlook.Calling {
				last, quiet = now, 0
			}
			switch {
			case s.outlook.Idle == 0 || quiet < s.outlook.Idle:
			case inTool(&s.outlook, agent):
				quiet = 0
			default:
				cause = cmp.Or(cause, run.CauseHung)
			}
			if cause != "" && !closed(agent.exited) {
				agent.end(endGrace)
				return cause
			}
		}
	}
}

// signs are those of work. Any change is one.
type signs struct {
	printed, sent, files, tool int64
	background                 bool
}

func (s *supervisor) signs(out *output) signs {
	o := &s.outlook
	now := signs{printed: out.stamp(), sent: o.Requests, tool: o.Tool.UnixMicro(), background: o.Background}
	if o.Requests == 0 { // its calls may be going round the sidecar
		for _, file := range s.command.Transcripts() {
			now.files += stampOf(file.Info)
		}
		entries, _ := os.ReadDir(".")
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil {
				now.files += stampOf(info)
			}
		}
	}
	return now
}

func stampOf(info fs.FileInfo) int64 { return info.Size() + info.ModTime().UnixNano() }

// inTool reports whether a silent agent may be at work in a tool.
func inTool(o *server.Outlook, agent *process) bool {
	// A process's time of birth is known only to a second or so.
	const slack = 2 * time.Second
	since, believed := o.Tool.Add(-slack), o.Background || time.Since(o.Tool) < longestCall
	switch {
	case o.Requests == 0: // only its processes can tell
		since = agent.began.Add(startUp)
	case o.Tool.IsZero() && !o.Background:
		return false
	}
	family := agent.family(nil)
	return !slices.ContainsFunc(family, func(m member) bool { return m.frozen }) &&
		(believed || slices.ContainsFunc(family, func(m member) bool { return m.pid != agent.os.Pid && m.began.After(since) }))
}
