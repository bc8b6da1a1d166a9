package supervise

import (
	"bytes"
	"io"
	"os"
	"sync"
)

// A recording keeps what an agent has read beside its prompt, for one that has to start afresh. It is safe for concurrent use.
type recording struct {
	mu   sync.Mutex
	read []byte
}

// tee returns standard input, recorded. It returns nil if that is not wanted, or is a terminal.
func (r *recording) tee(wanted bool) io.Reader {
	if info, err := os.Stdin.Stat(); !wanted || err != nil || info.Mode()&os.ModeDevice != 0 {
		return nil
	}
	return io.TeeReader(os.Stdin, r)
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
