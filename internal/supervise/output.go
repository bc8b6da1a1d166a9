package supervise

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"
)

// output is where one start of a supervised agent prints. A file or a terminal is given
// to it as it is, and a pipe is copied, since only so can we see that it prints.
type output struct {
	// held has standard output, if that is one result which a later start may replace. close moves it to result.
	held   *os.File
	result []byte
	// files show by their size or time that they were written to.
	files   []*os.File
	pipes   []*pipe
	copying sync.WaitGroup
	// copies counts the pieces, and blocked those that wait for their reader.
	copies, blocked atomic.Int64
	ended           atomic.Bool
}

// A pipe is copied to one of our own outputs. given is the agent's end.
type pipe struct {
	given, from, to *os.File
	midLine         bool
}

func (o *output) attach(cmd *exec.Cmd, hold bool) (err error) {
	out, _ := os.Stdout.Stat()
	errs, _ := os.Stderr.Stat()
	if cmd.Stderr, err = o.leadTo(os.Stderr, errs); err != nil {
		return err
	}
	switch {
	case hold:
		if o.held, err = os.CreateTemp("", "agent-sidecar-"); err == nil {
			cmd.Stdout, o.files, err = o.held, append(o.files, o.held), os.Remove(o.held.Name())
		}
	case out != nil && errs != nil && os.SameFile(out, errs):
		cmd.Stdout = cmd.Stderr // which keeps their order
	default:
		cmd.Stdout, err = o.leadTo(os.Stdout, out)
	}
	return err
}

func (o *output) leadTo(to *os.File, info fs.FileInfo) (*os.File, error) {
	if info == nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 && !isNull(info) {
		o.files = append(o.files, to)
		return to, nil
	}
	from, given, err := os.Pipe()
	if err == nil {
		p := &pipe{given: given, from: from, to: to}
		o.pipes = append(o.pipes, p)
		o.copying.Go(func() { o.copy(p) })
	}
	return given, err
}

func isNull(info fs.FileInfo) bool {
	null, err := os.Stat(os.DevNull)
	return err == nil && os.SameFile(info, null)
}

// lastWords is how long a pipe stays open after the agent's exit, for a child that still holds it.
const lastWords = 200 * time.Millisecond

func (o *output) copy(p *pipe) {
	defer p.from.Close() // if our reader has gone, the agent learns it so
	// More than a pipe can hold is not the agent's, once that has ended.
	buf, left := make([]byte, 64<<10), 1<<20
	for left > 0 {
		n, err := p.from.Read(buf)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// The deadline may have passed while a slow reader held us up.
			_ = p.from.SetReadDeadline(time.Now().Add(lastWords))
			n, err = p.from.Read(buf)
			left /= 2
		}
		if err != nil {
			return
		}
		p.midLine = buf[n-1] != '\n'
		o.blocked.Add(1)
		_, err = p.to.Write(buf[:n])
		o.blocked.Add(-1)
		if o.copies.Add(1); err != nil {
			return
		}
		if o.ended.Load() {
			left -= n
		}
	}
}

// stamp changes whenever the agent prints, and all the time that it waits for its reader.
func (o *output) stamp() int64 {
	sum := o.copies.Add(o.blocked.Load())
	for _, f := range o.files {
		if info, err := f.Stat(); err == nil {
			sum += stampOf(info)
		}
	}
	return sum
}

// close passes on the last of what an agent that has ended printed.
func (o *output) close() {
	o.ended.Store(true)
	for _, p := range o.pipes {
		_ = errors.Join(p.given.Close(), p.from.SetReadDeadline(time.Now().Add(lastWords))) // the copy may have closed it
	}
	if o.copying.Wait(); o.held != nil {
		o.result, _ = io.ReadAll(io.NewSectionReader(o.held, 0, 1<<62)) // a file of our own
		_ = o.held.Close()
	}
}

// endLines keeps a line that was cut off from spoiling the next start's first. It is for after close.
func (o *output) endLines() {
	for _, p := range o.pipes {
		if p.midLine {
			_, _ = p.to.WriteString("\n")
		}
	}
}
