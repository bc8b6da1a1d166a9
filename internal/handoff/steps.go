package handoff

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"agent-sidecar/internal/boundary"
)

const stepsName = "steps.json"

// WriteSteps keeps the agent's steps for a sidecar that restarts alone. It is on
// each step's path, so it writes over the old content and does not sync; that
// also works on a full volume. Calls must not overlap.
func (d *StateDir) WriteSteps(m boundary.Memory) {
	name := filepath.Join(d.path, stepsName)
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if err == nil {
		err = errors.Join(json.NewEncoder(f).Encode(m), f.Close())
	}
	if err != nil {
		_ = os.Remove(name) // no memory is better than an old one
	}
}

// ReadSteps returns what was last written, if anything.
func (d *StateDir) ReadSteps() (m boundary.Memory, ok bool) {
	f, err := os.Open(filepath.Join(d.path, stepsName))
	if err != nil {
		return m, false
	}
	defer f.Close()
	// The end of a longer, older value may follow the first.
	if err := json.NewDecoder(f).Decode(&m); err != nil {
		return boundary.Memory{}, false
	}
	return m, true
}

// inFirstStep reports whether a tool is running and none has finished. An empty
// workspace is then a live one, and not one whose volume was lost.
func (d *StateDir) inFirstStep() bool {
	m, _ := d.ReadSteps()
	return len(m.Open) > 0 && len(m.Steps.Held) == 0
}
