package supervise

import (
	"bytes"
	"io"
	"os"
	"strings"
	"sync"

	"agent-sidecar/internal/agents"
)

// A recording keeps what an agent has read beside its prompt, for one that has to start afresh. It is safe for concurrent use.
type recording struct {
	mu   sync.Mutex
	read []byte
}

// tee returns standard input, recorded. It returns nil where the agent is to have our own, or only its prompt.
func (r *recording) tee(l *agents.Launch) io.Reader {
	if info, err := os.Stdin.Stat(); l.Mode != agents.Headless || l.Input != "" || err != nil || info.Mode()&os.ModeDevice != 0 {
		return nil
	}
	return io.TeeReader(io.MultiReader(strings.NewReader(l.Attached), os.Stdin), r)
}

func (r *recording) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.read = append(r.read, p...)
	return len(p), nil
}

func (r *recording) again() io.Reader {
	r.mu.Lock()
	defer r.mu.Unlock()
	return bytes.NewReader(r.read)
}
