package proxy

import (
	"cmp"
	"net/http"
	"strconv"
	"time"
)

const (
	// statusAfter is how long an upstream's 200 is held, so that an early failure can be a real HTTP error.
	statusAfter = 2 * time.Second
	// finishAfter is how long an answer that has a finish reason may be without content before it is over.
	finishAfter = 10 * time.Second
	// maxHold keeps the gaps in content under the ten minutes after which agents give up.
	maxHold = 8 * time.Minute
	// errorBodyWait bounds the reading of an error: the status is the news, and a slow body must not hide it.
	errorBodyWait = 3 * time.Second
	reportEvery   = 30 * time.Second

	defaultStall    = 300 * time.Second
	defaultResponse = time.Hour
	// sdkTimeout is the official SDKs' default.
	sdkTimeout = 10 * time.Minute
)

// timeouts are those of one request: the options, fitted to what its client says of itself.
type timeouts struct {
	stated time.Duration // by the client; 0 if it says nothing
	// response bounds the wait for headers and for a whole answer, and pings a stream without content.
	response, pings time.Duration
	stall           time.Duration
	keepAlive       time.Duration
	// afterHeldBytes is how soon the agent hears something after the upstream has sent what is held.
	afterHeldBytes time.Duration
	// write bounds the wait for an agent that reads nothing.
	write time.Duration
}

func timeoutsFor(opts *Options, h http.Header) timeouts {
	t := timeouts{stated: statedTimeout(h), stall: opts.StallTimeout, keepAlive: opts.KeepAlive, write: cmp.Or(opts.ResponseTimeout, sdkTimeout)}
	t.response = cmp.Or(opts.ResponseTimeout, t.stated, defaultResponse)
	t.pings = t.response
	if opts.ResponseTimeout != 0 {
		t.stall = min(t.stall, opts.ResponseTimeout)
	} else if h.Get("X-Stainless-Lang") != "" {
		t.pings = max(t.pings, sdkTimeout) // these SDKs do not apply their time-out to a stream that is alive
	}
	if t.stall == defaultStall && t.stated > sdkTimeout {
		t.stall = t.stated // the client expects a model that is silent for long
	}
	if t.stated > 0 {
		t.keepAlive = min(t.keepAlive, t.stated/3)
	}
	t.afterHeldBytes = min(statusAfter, t.keepAlive)
	return t
}

// statedTimeout reads the headers in which the official SDKs give their time-out, in seconds.
func statedTimeout(h http.Header) time.Duration {
	const week = 7 * 24 * 60 * 60
	for _, name := range []string{"X-Stainless-Timeout", "X-Stainless-Read-Timeout", "X-Server-Timeout"} {
		if value := h.Get(name); value != "" {
			if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds >= 0.001 {
				return time.Duration(min(seconds, week) * float64(time.Second))
			}
		}
	}
	return 0
}
