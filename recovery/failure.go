package recovery

import (
	"math"
	"net/http"
	"strconv"
	"time"
)

// Cause names why an attempt failed. There are few, so a Cause can be a metric label.
type Cause string

// Causes that are usually transient.
const (
	CauseDial        Cause = "dial"         // no connection could be made
	CauseReset       Cause = "reset"        // the connection or the HTTP/2 stream broke
	CauseGoAway      Cause = "goaway"       // the server retired the connection under the request
	CauseStall       Cause = "stall"        // headers, bytes or content did not come in time
	CauseTruncated   Cause = "truncated"    // the answer ended without the protocol's terminal event
	CauseMalformed   Cause = "malformed"    // the answer broke the protocol
	CauseTimeout     Cause = "timeout"      // 408 or 504, or the same in a stream
	CauseRateLimited Cause = "rate_limited" // a temporary 429
	CauseOverloaded  Cause = "overloaded"   // 503 or 529, or the same in a stream
	CauseServerError Cause = "server_error" // any other 5xx, or the same in a stream
	// CauseBadContinuation is a continuation that could not be joined,
	// left out a tool call that was due, or was refused.
	CauseBadContinuation Cause = "bad_continuation"
)

// Causes that another send would meet again.
const (
	CauseRejected    Cause = "rejected"    // a 4xx: the request itself is at fault
	CauseKeyRefused  Cause = "key_refused" // a model call's key is wrong, revoked or not allowed
	CauseQuota       Cause = "quota"       // credit or a spending limit is used up
	CauseCertificate Cause = "certificate" // the upstream's TLS identity was not accepted
	CauseLimit       Cause = "limit"       // one of the sidecar's own size limits
	CauseUnavailable Cause = "unavailable" // the sidecar is stopping, or has been replaced
	CauseConfig      Cause = "config"      // no route, or an unreadable key file
	CausePanic       Cause = "panic"       // a bug in the sidecar
)

// Transient reports whether the cause is one that time alone usually mends.
func (c Cause) Transient() bool {
	switch c {
	case CauseDial, CauseReset, CauseGoAway, CauseStall, CauseTruncated, CauseMalformed, CauseTimeout,
		CauseRateLimited, CauseOverloaded, CauseServerError, CauseBadContinuation:
		return true
	}
	return false
}

// Failure describes one failed attempt.
type Failure struct {
	Cause       Cause
	Recoverable bool
	Status      int           // the HTTP status that reported it, or that its in-stream error stands for
	Code        string        // the provider's own error type or code, if any
	Message     string        // one line, safe to log
	RetryAfter  time.Duration // the wait that the server asked for
	Resets      time.Time     // when it says that a limit is lifted, if it does
}

// Error returns the message.
func (f Failure) Error() string { return f.Message }

// FromStatus classifies an HTTP error status. Only the body can tell a spent
// quota from a rate limit, so every 429 comes back as recoverable.
func FromStatus(status int) Failure {
	const overloaded = 529 // Anthropic's; net/http has no name for it
	f := Failure{Status: status, Recoverable: true}
	switch {
	case status == http.StatusRequestTimeout || status == http.StatusGatewayTimeout:
		f.Cause = CauseTimeout
	case status == http.StatusTooManyRequests:
		f.Cause = CauseRateLimited
	case status == http.StatusServiceUnavailable || status == overloaded:
		f.Cause = CauseOverloaded
	case status >= http.StatusInternalServerError:
		f.Cause = CauseServerError
	case status == http.StatusPaymentRequired:
		f.Cause, f.Recoverable = CauseQuota, false
	default:
		f.Cause, f.Recoverable = CauseRejected, false
	}
	return f
}

// RetryAfter returns the wait that a response asks for, or 0. As in the
// providers' SDKs, retry-after-ms outranks Retry-After, which holds seconds or a date.
func RetryAfter(h http.Header, now time.Time) time.Duration {
	if d, ok := parseDelay(h.Get("Retry-After-Ms"), time.Millisecond); ok {
		return d
	}
	value := h.Get("Retry-After")
	if d, ok := parseDelay(value, time.Second); ok {
		return d
	}
	if at, err := http.ParseTime(value); err == nil {
		return round(max(at.Sub(now), 0))
	}
	return 0
}

func parseDelay(s string, unit time.Duration) (time.Duration, bool) {
	const year = 365 * 24 * time.Hour // keeps an absurd value from overflowing
	n, err := strconv.ParseFloat(s, 64)
	if err != nil || n < 0 || math.IsNaN(n) {
		return 0, false
	}
	return round(time.Duration(min(n*float64(unit), float64(year)))), true
}
