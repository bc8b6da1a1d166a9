package responses

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing/sse"
	"agent-sidecar/proxy/internal/upstream"
)

func begin(body string) dialect.Call {
	c := open(dialect.Request{Request: upstream.Request{Path: "/v1/responses", Header: http.Header{}, Body: upstream.Body{body}}, Joined: func([]byte) {}})
	c.Begin(dialect.Start{Method: dialect.Original})
	return c
}

func play(turn fm.Turn) string {
	p, w := fakeagent.Responses(), httptest.NewRecorder()
	fm.Script(turn).ServeHTTP(w, httptest.NewRequest(http.MethodPost, p.Path, strings.NewReader(p.Request("hi"))))
	return w.Body.String()
}

// relay gives a call a stream, and returns what it read and wrote up to an error or an ending.
func relay(c dialect.Call, stream string) (read string, written []byte, text string) {
	for events := (sse.Framing{}).NewReader(strings.NewReader(stream), 1<<20); ; {
		raw, err := events.Next()
		if err != nil {
			return read, written, text
		}
		ev := c.Read(raw)
		if ev.Kind == dialect.Error {
			return read, written, text
		}
		if read, written, text = read+raw.Raw, c.Write(written, &ev), text+ev.Text; ev.Ends != 0 {
			return read, written, text
		}
	}
}

func TestADeltaOfAnUnbrokenStreamAllocatesNothing(t *testing.T) {
	for _, kind := range []string{"output_text", "reasoning_summary_text", "function_call_arguments"} {
		c, out := begin("{}"), make([]byte, 0, 1024)
		raw := sse.Parse(`data: {"type":"response.` + kind + `.delta","sequence_number":7,"item_id":"a","output_index":0,"delta":" word"}` + "\n\n")
		var ev dialect.Event
		if n := testing.AllocsPerRun(100, func() {
			ev = c.Read(raw)
			out = c.Write(out[:0], &ev)
		}); n > 0 || string(out) != raw.Raw {
			t.Errorf("%s: %v allocations, and wrote %q", kind, n, out)
		}
	}
}

// FuzzSplice joins any two streams. The first must pass unchanged, and all that the dialect writes must be JSON.
func FuzzSplice(f *testing.F) {
	request, whole := fakeagent.Responses().Request("hi"), play(fm.Think("Look.").Say("It rounds.").Call("exec", "run()"))
	f.Add(request, play(fm.Say("It").Then(fm.EOF)), whole)
	f.Add(`{"store":false,"input":"hi"}`, play(fm.Think("Look.").Say("It").Then(fm.Overload)), play(fm.Call("write", "{}").MaxTokens()))
	f.Add(`{"stream":true,"background":true}`, whole[:len(whole)/2], whole)
	f.Add(`{"store":false,"input":7}`,
		`data: {"type":"response.output_text.delta","delta":"a"}`+"\n\n"+`data: {"type":"response.output_item.done","output_index":-4}`+"\n\n",
		`data: {"type":"response.output_text.annotation.added"}`+"\n\n"+`data: {"type":"response.output_item.added","item":3}`+"\n\n"+`data: {"type":"response.done"}`+"\n\n")

	f.Fuzz(func(t *testing.T, body, first, second string) {
		c := begin(body)
		read, out, text := relay(c, first)
		if string(out) != read {
			t.Fatalf("an unbroken stream changed:\n%q\n%q", read, out)
		}
		c.Repeat()
		next, ok := c.Reconnect()
		if !ok {
			next, _ = c.Resume(dialect.Cut{Text: text})
		}
		if next.Method == dialect.Continuation && !dialect.ValidJSON(next.Request.Body.String()) {
			t.Fatalf("the continuation is not JSON: %s", next.Request.Body)
		}
		if out = nil; next.Method != "" {
			c.Begin(dialect.Start{Method: next.Method, Spliced: true, Text: text})
			_, out, _ = relay(c, second)
		}
		out, _ = c.Fail(out, dialect.ParseError(http.StatusBadGateway, body))
		if strings.Contains(first+second, "NaN") || strings.Contains(first+second, "Infinity") {
			return // passed on as they came, though they are not JSON
		}
		for block := range strings.SplitAfterSeq(string(out), "\n\n") {
			if data := sse.Parse(block).Data; strings.HasPrefix(data, "{") && !dialect.ValidJSON(data) {
				t.Fatalf("wrote broken JSON: %s", data)
			}
		}
	})
}
