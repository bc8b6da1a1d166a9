package responses

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
)

// streamError reads an error event, whose fields may be flat or nested.
func (c *call) streamError(data string) dialect.Fault {
	// The first may be about the connection alone. One that a cursor meets again is the generation's.
	if c.Start.Method == dialect.Cursor {
		c.running = ""
	}
	event := dialect.Doc(data)
	if !strings.HasPrefix(data, "{") || event.Get("error").Str != "" {
		return dialect.ParseError(0, data)
	}
	if nested := event.Get("error"); nested.IsObject() {
		return readError(nested)
	}
	if kind := event.Get("type").Str; kind == "error" || kind == "response.error" {
		event = event.Delete("type")
	}
	return readError(gjson.Parse(string(event.Delete("sequence_number"))))
}

// readError reads an error object that came under a 200.
func readError(failure gjson.Result) dialect.Fault {
	body := `{"error":` + failure.Raw + `}`
	if !failure.IsObject() {
		body = dialect.OpenAIError(http.StatusInternalServerError, cmp.Or(failure.Str, "The response failed, and the server gave no reason."))
	}
	status := 0
	if code := failure.Get("code").Str; strings.Contains(code, "image") {
		status = http.StatusBadRequest // the many codes for an input image that cannot be used
	}
	f := dialect.ParseError(status, body)
	f.RetryAfter = max(f.RetryAfter, askedWait(f.UpstreamMessage))
	return f
}

// askedWait finds the wait in a rate limit's message, since a stream has no header for it.
// OpenAI writes "try again in 1.5s", and Azure "retry after 20 seconds".
func askedWait(message string) time.Duration {
	message = strings.ReplaceAll(strings.ToLower(message), " second", "s ")
	for _, lead := range []string{"try again in ", "retry after "} {
		_, rest, _ := strings.Cut(message, lead)
		word, _, _ := strings.Cut(rest, " ")
		if wait, err := time.ParseDuration(strings.TrimRight(word, ".,")); err == nil {
			return wait
		}
	}
	return 0
}

// Fail writes two events: the SDKs raise only on the first, and some agents act only on the second.
func (c *call) Fail(out []byte, f dialect.Fault) ([]byte, bool) {
	failure := dialect.Doc(f.Nested(dialect.OpenAIError).Get("error").Raw)
	code := cmp.Or(failure.Get("code").String(), failure.Get("type").Str, "server_error")
	if c.Req.Quirks.GivesUpOnOverload && (code == "server_is_overloaded" || code == "slow_down") {
		code = "server_error"
	}
	failure = failure.SetString("code", code).SetString("message", f.Words())

	d := &c.sent
	out = d.emit(out, "error", `"code":`+dialect.Quote(code)+`,"message":`+dialect.Quote(f.Words())+
		`,"param":`+cmp.Or(failure.Get("param").Raw, "null")+`,"error":`+string(failure))
	response := dialect.Doc(cmp.Or(d.response, `{"id":`+dialect.Quote(c.got.summary.ID)+`,"object":"response","created_at":`+
		strconv.FormatInt(time.Now().Unix(), 10)+`,"model":`+dialect.Quote(c.About.Model)+`,"output":[]}`))
	return d.emit(out, "response.failed", `"response":`+string(response.SetString("status", "failed").SetRaw("error", string(failure)))), true
}
