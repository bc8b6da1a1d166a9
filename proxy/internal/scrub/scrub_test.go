package scrub_test

import (
	"strings"
	"testing"

	"agent-sidecar/proxy/internal/scrub"
)

const request = `{"model":"claude-x","messages":[{"content":"Merge Zanzibar on 20310405: the request was too large for us. Größe, residency"}]}`

func TestOpening(t *testing.T) {
	for said, want := range map[string]string{
		"Overloaded": "Overloaded",
		"prompt is too long: 215000 tokens > 200000 maximum":   "prompt is too long",
		"Failed to parse input at pos 0: what the model wrote": "Failed to parse input at pos 0",
		"The model claude-x doesn't exist":                     "The model claude-x doesn't exist",
		"cannot parse Merge Zanzibar on 20310405":              "cannot parse […]",
		"cannot parse zanzibar or mERGE":                       "cannot parse […] or […]",
		"flagged the request was too large for us":             "flagged […]",
		"flagged word Größe here":                              "flagged word […] here",
		"Incorrect API key sk-proj-****Ab12. Retry.":           "Incorrect API key […] Retry.",
		"invalid key hunter2secret":                            "invalid key […]",
		"Invalid value 'something stored earlier'. Supported":  "Invalid value",
		"Invalid value “something stored earlier”":             "Invalid value",
		"Unexpected output {something the sidecar never saw}":  "Unexpected output",
		"line one\x1b[2J\nline two":                            "line […]",
		"ask someone@example.com":                              "ask […]",
	} {
		if got := scrub.Opening(said, "claude-x", request); got != want {
			t.Errorf("%q\n got %q\nwant %q", said, got, want)
		}
	}
	if got := scrub.Opening(strings.Repeat("error ", 1000), ""); len(got) > 500 {
		t.Errorf("%d bytes came through", len(got))
	}
}

func TestCode(t *testing.T) {
	for code, want := range map[string]string{
		"FAILED_PRECONDITION":     "FAILED_PRECONDITION",
		"data_residency_mismatch": "data_residency_mismatch",
		"ThrottlingException":     "ThrottlingException",
		"1113":                    "1113",
		"ZANZIBAR":                "[…]",
		"sk-Ab12Cd34Ef56":         "[…]",
		"":                        "",
	} {
		if got := scrub.Code(code, request); got != want {
			t.Errorf("%q: got %q, want %q", code, got, want)
		}
	}
}

func TestWholeKeepsAllButKeysAndControls(t *testing.T) {
	const want = "bad key […] at pos 0: Größe [2J"
	if got := scrub.Whole("bad key hunter2\nat pos 0: Größe\x1b[2J", "Bearer hunter2", ""); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestName(t *testing.T) {
	if got := scrub.Name("gpt 5\n\"é" + strings.Repeat("x", 500)); !strings.HasPrefix(got, `gpt_5_"_x`) || len(got) > 128 {
		t.Errorf("got %q", got)
	}
}

func TestPath(t *testing.T) {
	for path, want := range map[string]string{
		"/v1/files/file_011CNha8iCJ/content": "/v1/files/file_011CNha8iCJ/content",
		"/v1beta/models":                     "/v1beta/models",
		"/v1/files/merger-plan.pdf":          "/v1/files/*",
		"/botsk-ant-123/search/who%20is":     "/*/*/*",
		strings.Repeat("/v1", 1000):          strings.Repeat("/v1", 10) + "/*",
	} {
		if got := scrub.Path(path); got != want {
			t.Errorf("%q\n got %q\nwant %q", path, got, want)
		}
	}
}
