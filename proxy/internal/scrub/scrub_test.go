package scrub_test

import (
	"strings"
	"testing"

	"agent-sidecar/proxy/internal/scrub"
)

func TestText(t *testing.T) {
	const request = `{"model":"claude-x","messages":[{"content":"Merge Zanzibar on 20310405: the request was too large for us. Größe"}]}`
	for said, want := range map[string]string{
		"Overloaded": "Overloaded",
		"prompt is too long: 215000 tokens > 200000 maximum":   "prompt is too long: 215000 tokens > 200000 maximum",
		"model: claude-x does not exist":                       "model: claude-x does not exist",
		"messages.0.content: Field required":                   "messages.0.content: Field required",
		"cannot parse Merge Zanzibar on 20310405":              "cannot parse […]",
		"flagged: the request was too large for us":            "flagged: […]",
		"flagged word Größe here":                              "flagged word […] here",
		"Incorrect API key provided: sk-proj-****Ab12. Retry.": "Incorrect API key provided: […] Retry.",
		"invalid key hunter2secret":                            "invalid key […]",
		"Invalid value: 'something stored earlier'. Supported": "Invalid value: […] Supported",
		"line one\nline two\x1b[2J":                            "line one line […]",
		"ask someone@example.com":                              "ask […]",
	} {
		if got := scrub.Text(said, "claude-x", request); got != want {
			t.Errorf("%q\n got %q\nwant %q", said, got, want)
		}
	}
	if got := scrub.Text(strings.Repeat("error ", 1000), ""); len(got) > 500 {
		t.Errorf("%d bytes came through", len(got))
	}
}

func TestName(t *testing.T) {
	if got := scrub.Name("gpt 5\n\"é" + strings.Repeat("x", 500)); !strings.HasPrefix(got, `gpt_5_"_x`) || len(got) > 128 {
		t.Errorf("got %q", got)
	}
}
