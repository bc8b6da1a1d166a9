package launch

import (
	"context"
	"maps"
	"os"
	"time"

	"agent-sidecar/internal/agents"
)

const (
	silencePoll = time.Second
	// An agent without a terminal has nothing to wait for, and is at work by then.
	longestStart = 15 * time.Second
	// An agent writes to its transcript when it starts, and again just before a request.
	signsOfWork = 2
	firstCall   = 3 * time.Second
)

// AwaitBypass reports whether the agent is found to be at work with no model request having come.
// It returns false once one has, or ctx is done. l is nil for an agent that is not known.
func AwaitBypass(ctx context.Context, l *agents.Launch, terminal bool, used func() bool) bool {
	look := func() map[string]stamp {
		all := map[string]stamp{}
		if l != nil {
			_, files := l.Transcripts()
			all = stamps(files)
		}
		entries, _ := os.ReadDir(".")
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil {
				all["./"+entry.Name()] = stampOf(info)
			}
		}
		return all
	}
	var due <-chan time.Time
	if l != nil && l.Mode == agents.Headless || l == nil && !terminal {
		due = time.After(longestStart)
	}
	ticker := time.NewTicker(silencePoll)
	defer ticker.Stop()
	for last, signs := look(), 0; !used(); {
		select {
		case <-ctx.Done():
			return false
		case <-due:
			return !used()
		case <-ticker.C:
			if now := look(); !maps.Equal(last, now) {
				if last, signs = now, signs+1; signs == signsOfWork {
					due = time.After(firstCall)
				}
			}
		}
	}
	return false
}
