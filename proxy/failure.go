package proxy

import (
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/scrub"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// failure is why an attempt or a request ended badly.
type failure struct {
	dialect.Fault
	// header is set if the upstream gave an error that can be relayed as a response, with body.
	header http.Header
	body   string
	// unsent means that the upstream cannot have acted on the request.
	unsent bool
	stack  string
}

// transient returns a failure that another attempt may not meet.
func transient(cause recovery.Cause, format string, args ...any) *failure {
	return &failure{Fault: dialect.Broken(cause, fmt.Sprintf(format, args...))}
}

// final returns a failure of the sidecar's own, and the status to tell it with.
func final(status int, cause recovery.Cause, format string, args ...any) *failure {
	return &failure{Fault: dialect.Fault{Failure: recovery.Failure{Cause: cause, Status: status, Message: fmt.Sprintf(format, args...)}}}
}

func stopping() *failure {
	return final(http.StatusServiceUnavailable, recovery.CauseUnavailable, "the sidecar is shutting down")
}

func tooLarge(status int, what, setting string, limit int64) *failure {
	return final(status, recovery.CauseLimit, "%s is over the limit of %s (%s)", what, humanize.IBytes(uint64(limit)), setting)
}

func (p *Proxy) outOfMemory() *failure {
	return tooLarge(http.StatusServiceUnavailable, "what all requests hold in memory together", "max_buffered_bytes", p.opts.MaxBufferedBytes)
}

// panicked describes a panic without its value or any argument, which could be part of a prompt.
func panicked(value any) *failure {
	what := fmt.Sprintf("a value of type %T", value)
	if err, ok := value.(runtime.Error); ok {
		what = err.Error()
	}
	f := final(http.StatusInternalServerError, recovery.CausePanic, "the sidecar panicked, which is a bug: %s", what)

	var stack strings.Builder
	pcs := make([]uintptr, 48)
	const ours = 3 // Callers, this function and the deferred one
	frames := runtime.CallersFrames(pcs[:runtime.Callers(ours, pcs)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		fmt.Fprintf(&stack, "%s\n\t%s:%d\n", frame.Function, frame.File, frame.Line)
	}
	f.stack = stack.String()
	return f
}

// word gives an upstream's error a message that is safe to log. Where says how it came.
func (r *relay) word(f *failure, where string) *failure {
	private := []string{r.request.JSON(), r.text.String(), r.try.box.raw(), r.request.Query, r.try.key}
	for name, values := range r.request.Header {
		if upstream.IsCredential(name) {
			private = append(private, values...)
		}
	}
	f.Code = scrub.Name(scrub.Text(f.Code, "", private...))
	if f.Message != "" {
		return f
	}
	f.Message = where
	if f.Code != "" {
		f.Message += " " + f.Code
	}
	if said := scrub.Text(f.Said, r.record.Model, private...); said != "" {
		f.Message += ": " + said
	}
	return f
}

// answered describes an error status.
func answered(status int) string { return "the upstream answered " + strconv.Itoa(status) }

// turnedAway reports whether the upstream said that it did not start on the request.
func (f *failure) turnedAway(responseStatus int) bool {
	const overloaded = 529
	switch responseStatus {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusServiceUnavailable, overloaded:
		return true
	}
	return f.unsent || responseStatus >= http.StatusBadRequest && responseStatus < http.StatusInternalServerError
}
