package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/plain"
)

const (
	redrawEvery = 100 * time.Millisecond
	clearLine   = "\r\x1b[K"
)

func terminalOf(w io.Writer) (fd int, ok bool) {
	f, ok := w.(*os.File)
	if !ok {
		return 0, false
	}
	return int(f.Fd()), term.IsTerminal(int(f.Fd()))
}

// progressBar draws on w, if that is a terminal, until erase is called.
func progressBar(w io.Writer, verb string) (progress checkpoint.Progress, erase func()) {
	return progressIn(w, verb, plain.Bytes)
}

// progressIn is progressBar for any unit.
func progressIn(w io.Writer, verb string, amount func(int64) string) (progress checkpoint.Progress, erase func()) {
	fd, ok := terminalOf(w)
	if !ok || os.Getenv("TERM") == "dumb" {
		return nil, func() {}
	}
	var mu sync.Mutex
	var drawn time.Time
	progress = func(done, total int64) {
		mu.Lock()
		defer mu.Unlock()
		if total <= 0 || (done < total && time.Since(drawn) < redrawEvery) {
			return
		}
		drawn = time.Now()
		const cells = 24
		share := min(float64(done)/float64(total), 1)
		line := fmt.Sprintf("%s %3.0f%% [%-*s] %s of %s", verb, 100*share, cells, strings.Repeat("=", int(share*cells)), amount(done), amount(total))
		// A line that wraps could not be redrawn.
		if width, _, err := term.GetSize(fd); err == nil && width > 0 {
			line = line[:min(len(line), width-1)]
		}
		fmt.Fprint(w, clearLine, line)
	}
	return progress, func() { fmt.Fprint(w, clearLine) }
}
