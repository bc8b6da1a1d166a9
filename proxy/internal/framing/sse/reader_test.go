package sse_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/proxy/internal/framing/sse"
)

// readAll returns each event with data as name=data, and all the bytes that the reader gave back.
func readAll(t *testing.T, src io.Reader) (events []string, raw string) {
	t.Helper()
	r := sse.Framing{}.NewReader(src, 1<<20)
	var kept []framing.Event
	for {
		ev, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		kept = append(kept, ev)
	}
	var all strings.Builder
	for _, ev := range kept { // only now, to show that later reads left them alone
		if all.WriteString(ev.Raw); ev.HasData {
			events = append(events, ev.Name+"="+ev.Data)
		}
	}
	return events, all.String() + r.Leftover().Raw
}

func streams() map[string][]string {
	long := strings.Repeat("x", 100_000)
	return map[string][]string{
		"event: a\ndata: 1\n\ndata: 2\n\n":         {"a=1", "=2"},
		"event: a\r\ndata: 1\r\n\r\ndata: 2\r\r":   {"a=1", "=2"},
		"\xEF\xBB\xBFdata:1\n\n":                   {"=1"},
		"data: a\ndata\ndata:  b\n\n":              {"=a\n\n b"},
		": hi\n: again\ndata: 1\n: inside\n\n\n\n": {"=1"},
		"data: 1\nevent: late\nwhat: ever\n\n":     {"late=1"},
		"error: {}\n\n":                            {"error={}"},
		"id: 7\nretry: 5\n\ndata:\n\n":             {"="},
		"data: whole\n\ndata: unfinished\n":        {"=whole"},
		"data: " + long + "\n\ndata: after\n\n":    {"=" + long, "=after"},
	}
}

func TestReadsWhatTheStandardAllows(t *testing.T) {
	for stream, want := range streams() {
		for _, src := range []io.Reader{strings.NewReader(stream), iotest.OneByteReader(strings.NewReader(stream)), iotest.DataErrReader(strings.NewReader(stream))} {
			if got, _ := readAll(t, src); !slices.Equal(got, want) {
				t.Errorf("%.60q: got %.60q, want %.60q", stream, got, want)
			}
		}
	}
}

func TestRefusesAnEndlessEventSoon(t *testing.T) {
	const limit = 1 << 16
	endless := &io.LimitedReader{R: strings.NewReader(strings.Repeat("x", 100*limit)), N: 100 * limit}
	if _, err := (sse.Framing{}).NewReader(endless, limit).Next(); !errors.Is(err, framing.ErrTooLarge) || endless.N < 97*limit {
		t.Errorf("got %v after %d bytes", err, 100*limit-endless.N)
	}
}

func TestAnEventNeedsNoAllocationOfItsOwn(t *testing.T) {
	const events = 10_000
	stream := strings.Repeat("event: delta\ndata: {\"text\":\"word\"}\n\n", events)
	allocs := testing.AllocsPerRun(1, func() {
		r := sse.Framing{}.NewReader(strings.NewReader(stream), 1<<20)
		for _, err := r.Next(); err == nil; _, err = r.Next() {
			continue
		}
	})
	if allocs > events/100 {
		t.Errorf("%v allocations for %d events", allocs, events)
	}
}

func FuzzReader(f *testing.F) {
	for stream := range streams() {
		f.Add(stream[:min(len(stream), 200)])
	}
	f.Fuzz(func(t *testing.T, stream string) {
		events, raw := readAll(t, strings.NewReader(stream))
		slowly, _ := readAll(t, iotest.OneByteReader(strings.NewReader(stream)))
		if !slices.Equal(events, slowly) {
			t.Errorf("at once %q, byte by byte %q", events, slowly)
		}
		if want := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(stream, "\xEF\xBB\xBF")); raw != want {
			t.Errorf("bytes were lost: got %q, want %q", raw, want)
		}
	})
}
