package telemetry

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/internal/testkit/telemetrytest"
	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

// rig is a Telemetry with every output captured, and a clock for its records.
type rig struct {
	*Telemetry
	t       testing.TB
	backend *telemetrytest.Backend
	out     bytes.Buffer
	now     time.Time
}

// newRig exports everything, unless env says otherwise. Its entries are KEY=VALUE,
// with $HTTP and $GRPC for the backend.
func newRig(t testing.TB, opts Options, env ...string) *rig {
	t.Helper()
	r := &rig{t: t, backend: telemetrytest.Start(t), now: time.Now()}
	for _, entry := range os.Environ() {
		if key, _, _ := strings.Cut(entry, "="); strings.HasPrefix(key, "OTEL_") || strings.HasPrefix(key, "SENTRY_") || key == "KUBERNETES_SERVICE_HOST" {
			t.Setenv(key, "") // to have it put back
			os.Unsetenv(key)
		}
	}
	expand := strings.NewReplacer("$HTTP", r.backend.HTTP, "$GRPC", r.backend.GRPC)
	for _, entry := range append([]string{"OTEL_EXPORTER_OTLP_ENDPOINT=$HTTP", "SENTRY_DSN=" + r.backend.DSN}, env...) {
		key, value, _ := strings.Cut(entry, "=")
		t.Setenv(key, expand.Replace(value))
	}
	if opts.LogWriter == nil {
		opts.LogWriter = &r.out
	}
	var err error
	if r.Telemetry, err = New(opts); err != nil {
		t.Fatal(err)
	}
	return r
}

var unexported = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=", "SENTRY_DSN="}

// finish shuts down, after which the log may be read.
func (r *rig) finish() telemetrytest.Received {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := r.Shutdown(ctx); err != nil {
		r.t.Fatal(err)
	}
	return r.backend.Received()
}

// lines returns the JSON log's lines whose message starts with prefix.
func (r *rig) lines(prefix string) []map[string]string {
	r.t.Helper()
	var lines []map[string]string
	for line := range bytes.Lines(r.out.Bytes()) {
		var raw map[string]json.RawMessage
		if err := json.Unmarshal(line, &raw); err != nil {
			r.t.Fatalf("%v in %s", err, line)
		}
		if f := texts(raw); strings.HasPrefix(f["msg"], prefix) {
			lines = append(lines, f)
		}
	}
	return lines
}

func texts(raw map[string]json.RawMessage) map[string]string {
	m := map[string]string{}
	for key, value := range raw {
		text := string(value)
		_ = json.Unmarshal(value, &text) // what is not a string stays as it is written
		m[key] = text
	}
	return m
}

func (r *rig) scrape() string {
	req := httptest.NewRequest(http.MethodGet, "/metrics", nil)
	req.Header.Set("Accept", "application/openmetrics-text")
	w := httptest.NewRecorder()
	r.Metrics().ServeHTTP(w, req)
	return w.Body.String()
}

// series returns the sample lines of a metric that hold every given label.
func series(page, name string, labels ...string) []string {
	var found []string
lines:
	for line := range strings.Lines(page) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") {
			continue
		}
		for _, l := range labels {
			if key, value, _ := strings.Cut(l, "="); !strings.Contains(line, key+`="`+value+`"`) {
				continue lines
			}
		}
		found = append(found, strings.TrimSpace(line))
	}
	return found
}

func wantSample(t *testing.T, page, value, name string, labels ...string) {
	t.Helper()
	found := series(page, name, labels...)
	if len(found) == 1 {
		if sample, _, _ := strings.Cut(found[0], " #"); strings.HasSuffix(strings.TrimSuffix(sample, ".0"), " "+value) {
			return
		}
	}
	t.Errorf("%s%v: want one sample of %s, got %q", name, labels, value, found)
}

func wantFields(t *testing.T, got, want map[string]string) {
	t.Helper()
	for key, value := range want {
		if got[key] != value {
			t.Errorf("%s = %q, want %q", key, got[key], value)
		}
	}
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func (r *rig) after(d time.Duration) time.Time {
	r.now = r.now.Add(d)
	return r.now
}

var (
	overloaded = recovery.Failure{Cause: recovery.CauseOverloaded, Recoverable: true, Status: 529, Message: "529 Overloaded"}
	reset      = recovery.Failure{Cause: recovery.CauseReset, Recoverable: true, Message: "stream reset"}
	rejected   = recovery.Failure{Cause: recovery.CauseRejected, Status: 400, Message: "400 prompt is too long"}
)

// play acts the proxy's part for one request. Each send takes a second.
type play struct {
	proxy.Recorder
	rig    *rig
	budget recovery.Budget
	next   proxy.Attempt
	result proxy.Result
}

func (r *rig) request(edits ...func(*proxy.Request)) *play {
	req := proxy.Request{
		Start: r.after(time.Millisecond), Route: "anthropic", Protocol: proxy.ProtocolAnthropic, Operation: "chat", HTTPMethod: "POST",
		Upstream: "models.test:8443", Model: "opus", Stream: true, MaxTokens: 1000, Conversation: "c1", Thread: "thread-hash",
	}
	for _, edit := range edits {
		edit(&req)
	}
	return &play{
		Recorder: r.Requests().Begin(req), rig: r, budget: recovery.Budget{Max: 3, MayResume: true},
		next: proxy.Attempt{Method: proxy.MethodOriginal, Upstream: req.Upstream},
	}
}

func (p *play) send(f *recovery.Failure, delivered bool) proxy.Attempt {
	a := p.next
	a.Start = p.rig.now
	p.Sending(a)
	a.End, a.Failure, a.Delivered, a.Status = p.rig.after(time.Second), f, delivered, 200
	a.RequestID = "req_" + string(rune('a'+a.Number))
	if a.Method == proxy.MethodContinuation && delivered {
		a.Seam, p.result.Seam = proxy.SeamAnchored, proxy.SeamAnchored
	}
	p.Attempted(a)
	p.result.Method, p.result.Injected = a.Method, p.result.Injected || a.Injected
	return a
}

func (p *play) fail(f recovery.Failure) *play { return p.decide(recovery.Situation{Failure: f}) }

func (p *play) cutInText() *play {
	return p.decide(recovery.Situation{Failure: reset, Delivered: true})
}

func (p *play) decide(s recovery.Situation) *play {
	s.Timeout = recovery.DefaultTimeout
	failed := p.send(&s.Failure, s.Delivered)
	d := proxy.Decision{Decision: recovery.Decide(p.budget, s), Time: p.rig.now, Failure: s.Failure, Failed: failed, Online: !s.Offline}
	switch d.Action {
	case recovery.GiveUp:
		p.Decided(d)
		p.result.Failure = &s.Failure
		p.end(proxy.OutcomeFailed)
		return p
	case recovery.Resume:
		p.next.Method = proxy.MethodContinuation
		p.result.Resumes++
		p.result.Extra = proxy.Usage{Input: 100, CacheRead: 80, Output: 7}
	case recovery.Retry:
		p.result.Retries++
	}
	d.Next, p.next.Number, p.next.Injected, p.budget = p.next.Method, d.Attempt, false, p.budget.Spend()
	p.Decided(d)
	p.Waited(proxy.Wait{Decision: d, Start: d.Time, End: p.rig.after(d.Wait + time.Millisecond)})
	p.result.Recovering += d.Wait
	return p
}

// answer ends the request well, with calls to the given tools.
func (p *play) answer(tools ...string) *play {
	p.send(nil, true)
	for _, name := range tools {
		p.result.ToolCalls = append(p.result.ToolCalls, proxy.ToolCall{ID: "call", Name: name})
	}
	p.result.Status, p.result.TurnOver, p.result.FinishReason = 200, len(tools) == 0, "end_turn"
	p.result.FirstChunk, p.result.LongestGap = 250*time.Millisecond, 40*time.Millisecond
	p.result.Usage = proxy.Usage{Input: 100, CacheRead: 80, CacheWrite: 5, Output: 20, Reasoning: 10}
	if p.budget.Used > 0 {
		return p.end(proxy.OutcomeRecovered)
	}
	return p.end(proxy.OutcomeComplete)
}

func (p *play) end(outcome proxy.Outcome) *play {
	p.result.End, p.result.Outcome = p.rig.now, outcome
	p.Ended(p.result)
	return p
}
