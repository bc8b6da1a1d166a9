package supervise

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"time"

	"agent-sidecar/internal/agents"
)

const (
	bypassPoll = time.Second
	// An agent without a terminal has nothing to wait for, and is at work by then.
	longestStart = 15 * time.Second
	// An agent writes to its transcript when it starts, and again just before a request.
	signsOfWork = 2
	firstCall   = 3 * time.Second
)

// warnOfBypass tells the user if the agent is at work and no model request has come. It returns once one has.
func (s *supervisor) warnOfBypass(ctx context.Context, used func() bool) {
	var due <-chan time.Time
	if s.command.Is(agents.Headless) || s.command.Known == nil && !s.command.Terminal {
		due = time.After(longestStart)
	}
	ticker := time.NewTicker(bypassPoll)
	defer ticker.Stop()
	for last, signs := s.fileStamps(), 0; !used(); {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if now := s.fileStamps(); !maps.Equal(last, now) {
				if last, signs = now, signs+1; signs == signsOfWork {
					due = time.After(firstCall)
				}
			}
		case <-due:
			const warning = "sidecar: the agent is at work, and no model request has come; it may be going round the sidecar, " +
				"so that no stream is recovered and no step is saved (see 'sidecar run --help')"
			switch {
			case used():
			case s.command.Terminal: // which may be raw, with its cursor anywhere
				fmt.Fprint(s.stderr, "\r\n", warning, "\r\n")
			default:
				fmt.Fprintln(s.stderr, warning)
			}
			return
		}
	}
}

// fileStamps returns the sizes and times of the agent's transcripts, and of the working directory's entries.
func (s *supervisor) fileStamps() map[string][2]int64 {
	stamps := map[string][2]int64{}
	add := func(path string, info fs.FileInfo) { stamps[path] = [2]int64{info.Size(), info.ModTime().UnixNano()} }
	if s.command.Known != nil {
		for _, file := range s.command.Known.Transcripts() {
			add(file.Path, file.Info)
		}
	}
	entries, _ := os.ReadDir(".")
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			add(entry.Name(), info)
		}
	}
	return stamps
}
