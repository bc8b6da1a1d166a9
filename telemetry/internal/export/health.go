package export

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/secret"
)

// An endpoint that fails on and off is logged at most this often.
const relogAfter = 10 * time.Minute

// Health counts every failed export, and logs only the start and the end of an outage.
type Health struct {
	// Log must not itself be exported, or a failure would feed on its own report.
	Log   *slog.Logger
	Count func(Signal)
	// Dropped counts spans or events that were lost.
	Dropped func(Signal, int)

	mu      sync.Mutex
	outages map[Signal]outage
}

type outage struct {
	logged time.Time
	open   bool
}

// Misconfigured reports a setting that cannot be used. A nil err is ignored.
func (h *Health) Misconfigured(s Signal, err error) {
	if err != nil {
		h.Log.Error("telemetry setting ignored", "signal", string(s), "error", describe(err))
		h.Count(s)
	}
}

// Observe takes the result of one export.
func (h *Health) Observe(s Signal, err error) {
	if err != nil {
		h.Count(s)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.outages == nil {
		h.outages = map[Signal]outage{}
	}
	switch o := h.outages[s]; {
	case err != nil && !o.open && time.Since(o.logged) > relogAfter:
		h.outages[s] = outage{logged: time.Now(), open: true}
		h.Log.Warn("telemetry export failing", "signal", string(s), "error", describe(err))
	case err == nil && o.open:
		h.outages[s] = outage{logged: o.logged}
		h.Log.Info("telemetry export working again", "signal", string(s))
	}
}

// Client returns an HTTP client whose every exchange is observed, for a
// library that keeps its delivery errors to itself.
func (h *Health) Client(s Signal) *http.Client {
	return &http.Client{Transport: observedTransport{h, s}, Timeout: 10 * time.Second}
}

type observedTransport struct {
	health *Health
	signal Signal
}

func (t observedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := http.DefaultTransport.RoundTrip(req)
	trouble := err
	if err == nil && resp.StatusCode >= http.StatusBadRequest {
		trouble = errors.New(resp.Status)
	}
	if trouble != nil {
		trouble = fmt.Errorf("%s: %w", req.URL.Host, trouble)
	}
	t.health.Observe(t.signal, trouble)
	return resp, err
}

func describe(err error) string {
	return plain.Clip(secret.StripURLs(err.Error()), 400)
}
