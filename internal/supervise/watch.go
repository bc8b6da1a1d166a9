package supervise

import (
	"cmp"
	"io/fs"
	"maps"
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
	var idle idleness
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
			switch quiet := time.Duration(idle.look(s, out)) * poll; {
			case s.outlook.Idle == 0 || quiet < s.outlook.Idle:
			case inTool(&s.outlook, agent):
				idle.looks = 0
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

// idleness counts the looks in a row that found no sign of work.
type idleness struct {
	looks         int
	printed, sent int64
	tool          time.Time
	background    bool
	files         map[string][2]int64
}

func (i *idleness) look(s *supervisor, out *output) int {
	o := &s.outlook
	now := idleness{printed: out.stamp(), sent: o.Requests, tool: o.Tool, background: o.Background}
	if o.Requests == 0 {
		now.files = s.fileStamps() // its calls may be going round the sidecar
	}
	if now.printed == i.printed && now.sent == i.sent && now.tool.Equal(i.tool) && now.background == i.background && maps.Equal(now.files, i.files) && !o.Calling {
		now.looks = i.looks + 1
	}
	*i = now
	return now.looks
}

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

// fileStamps returns the sizes and times of the agent's transcripts, and of the working directory's entries.
func (s *supervisor) fileStamps() map[string][2]int64 {
	stamps := map[string][2]int64{}
	add := func(path string, info fs.FileInfo) { stamps[path] = [2]int64{info.Size(), info.ModTime().UnixNano()} }
	for _, file := range s.command.Transcripts() {
		add(file.Path, file.Info)
	}
	entries, _ := os.ReadDir(".")
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			add(entry.Name(), info)
		}
	}
	return stamps
}
