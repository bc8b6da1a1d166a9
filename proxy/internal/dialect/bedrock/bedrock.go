// Package bedrock is what the dialects of Amazon Bedrock share: its paths and its errors.
package bedrock

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"strings"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/proxy/internal/framing/eventstream"
	"agent-sidecar/recovery"
)

// Split reads a path that ends in /model/ID/ACTION. An id that is an ARN holds slashes, escaped or not.
func Split(escaped string) (model, action string) {
	dir, action := path.Split(escaped)
	_, id, _ := strings.Cut(strings.TrimSuffix(dir, "/"), "/model/")
	if model, _ = url.PathUnescape(id); model == "" {
		return "", ""
	}
	return model, action
}

// Model returns the name in a request's path. An ARN's last part names the model or its profile, without the account.
func Model(req dialect.Request) string {
	model, _ := Split(req.Path)
	return path.Base(model)
}

// Wrap gives a call Bedrock's errors, and what its path says.
func Wrap(req dialect.Request, inner dialect.Call) dialect.Call { return &call{inner, req} }

type call struct {
	dialect.Call
	req dialect.Request
}

func (c *call) Info() dialect.Info {
	info := c.Call.Info()
	info.Model, info.Stream = Model(c.req), strings.HasSuffix(c.req.Path, "-stream")
	info.Terms.NoteTier(c.req.Header.Get("X-Amzn-Bedrock-Service-Tier"))
	return info
}

// exceptions has the status with which each kind of exception comes outside a stream.
var exceptions = map[string]int{
	"ValidationException":         http.StatusBadRequest,
	"AccessDeniedException":       http.StatusForbidden,
	"ModelTimeoutException":       http.StatusRequestTimeout,
	"ModelStreamErrorException":   http.StatusFailedDependency,
	"ThrottlingException":         http.StatusTooManyRequests,
	"InternalServerException":     http.StatusInternalServerError,
	"ServiceUnavailableException": http.StatusServiceUnavailable,
}

func exceptionFor(status int) string {
	for exception, its := range exceptions {
		if its == status {
			return exception
		}
	}
	if status < http.StatusInternalServerError {
		return "ValidationException"
	}
	return "InternalServerException"
}

// ErrorBody words an error as Bedrock does. AWS's SDKs take its class from __type when no header gives one.
func ErrorBody(status int, message string) string {
	return `{"__type":"` + exceptionFor(status) + `","message":` + dialect.Quote(message) + `}`
}

func (*call) Refusal(status int, header http.Header, body string) dialect.Fault {
	exception, _, _ := strings.Cut(cmp.Or(header.Get("X-Amzn-Errortype"), dialect.Doc(body).Get("__type").Str), ":")
	return fault(status, exception[strings.LastIndexByte(exception, '#')+1:], body)
}

func fault(status int, exception, body string) dialect.Fault {
	f := dialect.ParseError(status, body)
	f.Code = cmp.Or(exception, f.Code)
	switch {
	case status == http.StatusFailedDependency: // the model failed, and says how
		original := dialect.Doc(body).Get("originalStatusCode").Int()
		if original < http.StatusBadRequest || recovery.FromStatus(int(original)).Recoverable {
			f.Cause, f.Recoverable = recovery.CauseServerError, true
		}
	case exception == "ServiceQuotaExceededException", exception == "ThrottlingException" && strings.Contains(f.UpstreamMessage, "per day"):
		f.Cause, f.Recoverable = recovery.CauseQuota, false
	}
	return f
}

func (c *call) Read(raw framing.Event) dialect.Event {
	if raw.Name == eventstream.Corrupt {
		return dialect.Broke(raw, recovery.CauseMalformed, "a frame of the stream was corrupt")
	}
	name, ok := strings.CutPrefix(raw.Name, eventstream.Exception)
	if !ok {
		return c.Call.Read(raw)
	}
	exception := withInitial(name, strings.ToUpper) // a stream has it in lower case
	return dialect.Failed(raw, fault(cmp.Or(exceptions[exception], http.StatusInternalServerError), exception, raw.Data))
}

func (*call) Fail(out []byte, f dialect.Fault) ([]byte, bool) {
	exception := exceptionFor(f.Status)
	// SDKs raise an exception by its class only if the stream is meant to have it.
	if exception == "AccessDeniedException" {
		exception = "ValidationException"
	} else if exception == "ModelTimeoutException" && f.Code != exception {
		exception = "ModelStreamErrorException"
	}
	body := dialect.Doc("{}").SetString("message", f.Words())
	for _, name := range []string{"originalStatusCode", "originalMessage"} {
		if value := dialect.Doc(f.Body).Get(name); value.Exists() {
			body = body.SetRaw(name, value.Raw)
		}
	}
	return eventstream.Framing{}.Append(out, eventstream.Exception+withInitial(exception, strings.ToLower), string(body)), true
}

// Heartbeat names an event that no client knows. Bedrock has no heartbeat, but its
// SDKs must let new kinds of event pass, and any byte resets their read time-outs.
const Heartbeat = "keepAlive"

// KeepAlive appends a Heartbeat for the client that sent these headers.
func KeepAlive(out []byte, h http.Header) []byte {
	// The SDK for Go hands unknown events to its caller, and needs none: it has no read time-out.
	if strings.HasPrefix(h.Get("User-Agent"), "aws-sdk-go") {
		return out
	}
	return eventstream.Framing{}.Append(out, Heartbeat, "{}")
}

func withInitial(name string, change func(string) string) string {
	n := min(len(name), 1)
	return change(name[:n]) + name[n:]
}
