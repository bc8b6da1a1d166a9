package gemini

import (
	"strings"
	"testing"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing/sse"
	"agent-sidecar/proxy/internal/upstream"
)

const (
	request = `{"contents":[{"role":"user","parts":[{"text":"Why?"}]}],"generationConfig":{"maxOutputTokens":99}}`
	word    = `{"candidates":[{"content":{"parts":[{"text":" word"}],"role":"model"},"index":0}],"usageMetadata":{"promptTokenCount":9},"responseId":"r"}`
)

func begin(body string) dialect.Call {
	c := open(dialect.Request{Request: upstream.Request{Path: "/v1/models/m:streamGenerateContent", Query: "alt=sse", Body: upstream.Body{body}}, Operation: dialect.OpGenerate})
	c.Begin(dialect.Start{Method: dialect.Original})
	return c
}

func TestAnUnbrokenStreamAllocatesNothing(t *testing.T) {
	c, raw, ev := begin(request), sse.Parse("data: "+word+"\n\n"), new(dialect.Event)
	var out []byte
	allocs := testing.AllocsPerRun(100, func() {
		*ev = c.Read(raw)
		out = c.Write(out[:0], ev)
	})
	if allocs > 0 || string(out) != raw.Raw || ev.Text != " word" {
		t.Errorf("%v allocations for %q with the text %q", allocs, out, ev.Text)
	}
}

// FuzzCall delivers the same events, one a line, in an attempt and in its resume.
func FuzzCall(f *testing.F) {
	f.Add(request, word+"\n"+`{"candidates":[{"finishReason":"STOP","groundingMetadata":{"groundingSupports":[{"segment":{"endIndex":3}}]}}]}`, uint8(2))
	f.Add(`{"contents":{"parts":{"text":"a"}},"continuation_token":"AA=="}`, word+"\n"+`{"candidates":[{"continuationToken":"AQ=="}]}`, uint8(0))
	f.Add(`{"contents":[{"role":"model","parts":[]}],"tools":[{"mcpServers":[{}]}]}`,
		`{"candidates":[{"content":{"parts":[{"text":"a","thought":true},{"text":"b","thoughtSignature":"c"},{"functionCall":{"name":"f"}}]}}]}`, uint8(1))
	f.Add(`[[[`, `{"error":{"code":503}}`, uint8(0))

	f.Fuzz(func(t *testing.T, body, stream string, trim uint8) {
		c := begin(body)
		for spliced := range 2 {
			var text string
			for line := range strings.SplitSeq(stream, "\n") {
				ev := c.Read(sse.Parse("data: " + line + "\n\n"))
				if ev.Kind == dialect.Error {
					c.Fail(nil, *ev.Fault)
					break
				}
				if n := min(int(trim)*spliced, len(ev.Text)); n > 0 {
					ev.Text, ev.Trimmed = ev.Text[n:], true
				}
				text += ev.Text
				out := sse.Parse(string(c.Write(nil, &ev)))
				if out.HasData && dialect.ValidJSON(line) && !dialect.ValidJSON(out.Data) {
					t.Fatalf("%s became %s", line, out.Data)
				}
			}
			c.Summary()
			res, obstacle := c.Resume(dialect.Cut{Text: text})
			if obstacle != "" {
				return
			}
			if !dialect.ValidJSON(res.Request.Body.String()) {
				t.Fatalf("the resume is not JSON: %s", res.Request.Body)
			}
			c.Begin(dialect.Start{Method: res.Method, Spliced: true, Text: text})
		}
	})
}
