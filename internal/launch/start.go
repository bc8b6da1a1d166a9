package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/handoff"
)

// Origin says where a start's files came from.
type Origin int

// The origins.
const (
	Fresh     Origin = iota
	Restored         // from this run's checkpoint
	Forked           // from another run's
	Restarted        // the agent alone has started again, beside its files
)

// Start describes one start of an agent.
type Start struct {
	Origin Origin
	// Note is what the model should be told of a restore, or "".
	Note string
	// Variables are those of start.env.
	Variables []string
}

// ReadStart reads what the sidecar has left for the agent's entry point.
func ReadStart(dir handoff.AgentDir) (s Start, err error) {
	content, err := os.ReadFile(dir.StartFile())
	if err != nil {
		return s, err
	}
	var env agents.Env = strings.Split(strings.TrimSpace(string(content)), "\n")
	for _, name := range []string{"SIDECAR_CONVERSATION", "SIDECAR_RESUME_NOTE"} {
		// The directory may be mounted at another path than the sidecar's.
		if path := strings.Trim(env.Get(name), "'"); path != "" {
			env = env.With(name, filepath.Join(string(dir), filepath.Base(path)))
		}
	}
	if s.Variables = env; env.Get("SIDECAR_RESTORED") == "true" {
		s.Origin = Restored
	}
	if _, err := os.Lstat(dir.StartedFile()); err == nil {
		s.Origin = Restarted
		s.Note = "Your process was restarted. The files are as you left them. If a tool call was running, it may have taken effect in part or in full: check before you repeat it."
	} else if path := env.Get("SIDECAR_RESUME_NOTE"); path != "" {
		note, err := os.ReadFile(path)
		if err != nil {
			return s, fmt.Errorf("read the resume note: %w", err)
		}
		s.Note = string(note)
	}
	return s, nil
}
