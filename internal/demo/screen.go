package demo

import (
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

const margin = "   %-8s "

// screen lays out who says what. The sidecar's log may break into the model's text at any moment.
type screen struct {
	mu        sync.Mutex
	out       io.Writer
	streaming bool // the model's line is unfinished
}

func (s *screen) print(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streaming {
		s.streaming, format = false, "\n"+format
	}
	fmt.Fprintf(s.out, format, args...)
}

func (s *screen) heading(text string) { s.print("\n%s\n\n", text) }

func (s *screen) line(who, text string) { s.print(margin+"%s\n", who, text) }

func (s *screen) block(text string) {
	for line := range strings.Lines(text) {
		s.print("%s\n", strings.TrimRight("   "+line, " \n"))
	}
}

func (s *screen) stream(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.streaming && text != "" {
		s.streaming, text = true, fmt.Sprintf(margin, "model")+strings.TrimPrefix(text, " ")
	}
	fmt.Fprint(s.out, text)
}

// warnings shows the messages of a JSON log that are not routine, folded to fit a terminal.
type warnings struct{ *screen }

func (w warnings) Write(p []byte) (int, error) {
	gjson.ForEachLine(string(p), func(entry gjson.Result) bool {
		if level := entry.Get("level").Str; level != "INFO" {
			fold := "\n" + fmt.Sprintf(margin, "") + "     "
			w.line("sidecar", level+" "+strings.NewReplacer(" wait=", fold+"wait=", " - Error:", fold+"- Error:").Replace(entry.Get("msg").Str))
		}
		return true
	})
	return len(p), nil
}
