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
	"agent-sidecar/recovery"
)

// failure is why an attempt or a request ended badly.
type failure struct {
	dialect.Fault
	// header is set if the upstream gave an error that can be relayed as a response, with body.
	header http.Header
	body   string
	inBand bool // that error came under a 200
	// unsent means that the upstream cannot have acted on the request.
	unsent bool
	// obstacle is set if the failure itself rules out another send.
	obstacle string
	// final asks the agent not to retry a refusal of the sidecar's own.
	final bool
	stack string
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

// describe gives an upstream's error a message for telemetry. Where says how it came. Its
// own words may quote output that the sidecar never saw, so only their opening is kept, unless verbatim.
func (f *failure) describe(where, model string, private, keys []string, verbatim bool) {
	if f.Code = scrub.Code(f.Code, private...); f.Message != "" {
		return
	}
	said := scrub.Opening(f.UpstreamMessage, model, private...)
	if verbatim {
		said = scrub.Whole(f.UpstreamMessage, keys...)
	}
	if f.Message = strings.TrimSpace(where + " " + f.Code); said != "" {
		f.Message += ": " + said
	}
}

// answered describes an error status.
func answered(status int) string { return "the upstream answered " + strconv.Itoa(status) }

// turnedAway reports whether a response's status says that the upstream did not start on the request.
func turnedAway(status int) bool {
	const overloaded = 529
	return status >= http.StatusBadRequest && status < http.StatusInternalServerError || status == http.StatusServiceUnavailable || status == overloaded
}
