package handoff

import (
	"fmt"
	"strings"
	"time"

	"agent-sidecar/checkpoint/coordinator"
)

// noteText tells a model what became of its workspace. It is empty if there is nothing to tell.
func noteText(s coordinator.Startup, more string) string {
	var parts []string
	saved := s.SavedAt.UTC().Format(time.RFC3339)
	switch {
	case s.Origin != "":
		parts = append(parts, fmt.Sprintf("This workspace is a copy of run %s, from a checkpoint taken at %s. No process of that run is running here.", s.Origin, saved))
	case s.Outcome == coordinator.StartRestored:
		parts = append(parts, fmt.Sprintf("This run has moved to a new machine or process. Its workspace was restored from a checkpoint taken at %s. "+
			"Processes that were started earlier are no longer running.", saved))
	}
	if lines := s.Lacks.Lines(); len(lines) > 0 {
		parts = append(parts, "The workspace is not exactly as it was left:\n- "+strings.Join(lines, "\n- "))
	}
	if more = strings.TrimSpace(more); more != "" {
		parts = append(parts, more)
	}
	if len(parts) == 0 {
		return ""
	}
	return strings.Join(parts, "\n\n") + "\n"
}
