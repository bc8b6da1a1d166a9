package logs

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTextLines(t *testing.T) {
	for want, log := range map[string]func(*slog.Logger){
		`INFO  saved  took=1.23s path="a b" run_id=r`: func(l *slog.Logger) {
			l.With("run_id", "r").Info("saved", "took", 1234567*time.Microsecond, "path", "a b")
		},
		`WARN  failed: attempt=1/3 - Error: "x" y  max_attempts=3`: func(l *slog.Logger) {
			l.Warn(`failed: attempt=1/3 - Error: "x" y`, "attempt", 1, "max_attempts", 3, "error", `"x" y`)
		},
		`ERROR two\nlines\x1b[2J  model="m\r\u202e"`: func(l *slog.Logger) {
			l.Error("two\nlines\x1b[2J", "model", "m\r\u202e")
		},
		`INFO  grouped  a.b.c=1`: func(l *slog.Logger) {
			l.Debug("hidden")
			l.WithGroup("a").Info("grouped", slog.Group("b", "c", 1))
		},
	} {
		var out bytes.Buffer
		log(slog.New(NewText(&out, slog.LevelInfo, false)))
		if got := out.String()[len("2006-01-02 15:04:05.000 "):]; got != want+"\n" {
			t.Errorf("got  %swant %s", got, want)
		}
	}
}

func TestQueueDropsWholeLinesAndSaysHowMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		var dropped, reported int
		q := NewQueue(writer, func(n int) { dropped += n }, func(n int) { reported += n })
		const lines = 3000
		line := strings.Repeat("x", 1023) + "\n"
		for range lines {
			_, _ = io.WriteString(q, line)
		}

		go func() { writer.CloseWithError(q.Close(context.Background())) }()
		out, err := io.ReadAll(reader)
		if err != nil || dropped == 0 || reported != dropped || string(out) != strings.Repeat(line, lines-dropped) {
			t.Errorf("read %d bytes (%v); %d lines were dropped and %d reported", len(out), err, dropped, reported)
		}
	})
}
