package status

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
	"agent-sidecar/telemetry"
)

func busy() Document {
	now := time.Date(2026, 1, 2, 3, 0, 0, 0, time.UTC)
	ago := func(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }
	return Document{
		Now: now, Version: "1.0.0", RunID: "nightly-7", Started: ago(3700), Ready: true,
		Proxy: proxy.Status{
			BufferedBytes: 400 << 10,
			Upstreams: []proxy.UpstreamStatus{
				{Route: "main", Host: "a.test", State: "failing", Sends: 1200, Failures: 5, LastSuccess: ago(40), LastFailure: ago(2), LastError: "529 Overloaded"},
				{Route: "main", Host: "b.test", State: "unused", Fallback: true},
			},
			Requests: []proxy.RequestStatus{{TraceID: "t2", Route: "main", Model: "opus\x1b[2J", Start: ago(3), State: "waiting", Attempt: 1}},
		},
		Recoveries: []telemetry.Recovery{
			{Time: ago(2), TraceID: "t2", Upstream: "a.test", Model: "opus", Action: recovery.Retry, Attempt: 1, MaxAttempts: 3, Wait: "512ms", Cause: "overloaded", Error: "529 Overloaded", UpstreamRequestID: "req_1"},
			{Time: ago(90), TraceID: "t1", Upstream: "a.test", Action: recovery.GiveUp, Reason: recovery.BudgetExhausted, Attempt: 3, MaxAttempts: 3, Cause: "reset", Error: "cut", Injected: true},
		},
		Checkpoints: &coordinator.Status{
			State: coordinator.StateIdle, Agent: "busy", Generation: 42, Trigger: checkpoint.TriggerStep, Clean: true, LastSuccess: ago(65),
			UnsavedSteps: 2, UnsavedSince: ago(60), NextDue: ago(-30), Failures: 1, LastError: "store is down", RestoredFrom: 17,
		},
	}
}

func TestText(t *testing.T) {
	for want, doc := range map[string]Document{
		`sidecar 1.0.0, run nightly-7, up 1h1m40s, ready

Upstreams
  ROUTE  HOST               STATE    SENDS  FAILED  LAST OK  LAST FAILURE
  main   a.test             failing  1,200  5       40s ago  2s ago: 529 Overloaded
  main   b.test (fallback)  unused   0      0       -        -

Streams: 1 in flight, 400 KiB buffered
  AGE  ROUTE  MODEL        STATE    RECOVERIES  HELD  TRACE
  3s   main   opus\x1b[2J  waiting  1           0 B   t2

Recent recoveries, newest first
  2s ago: a.test opus: retry 1/3, wait 512ms, request in flight
      overloaded: 529 Overloaded
      trace t2, provider's id req_1
  1m30s ago: a.test: GAVE UP at 3/3, budget_exhausted (drill)
      reset: cut
      trace t1

Checkpoints
  Coordinator        idle; the agent is busy; the timer is due in 30s
  Last checkpoint    number 42 (step, clean), current as of 1m5s ago
  A crash now loses  2 tool steps, 1m0s of work
  FAILING            1 in a row: store is down
  Before this start  did NOT hand over cleanly; restored checkpoint 17
`: busy(),
		`sidecar dev, up 0s, NOT READY: restoring

Upstreams
  ROUTE  HOST  STATE  SENDS  FAILED  LAST OK  LAST FAILURE

Streams: none in flight

Recent recoveries: none

Checkpoints: off
`: {Version: "dev", NotReady: "restoring"},
	} {
		var got strings.Builder
		if err := doc.WriteText(&got); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got.String()); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}

func TestFetchReadsWhatHandlerServes(t *testing.T) {
	server := httptest.NewServer(Handler(busy))
	defer server.Close()
	got, err := Fetch(t.Context(), server.URL)
	if err != nil {
		t.Fatal(err)
	}
	want := busy()
	want.Now = got.Now
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestFetchSaysWhatIsWrong(t *testing.T) {
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	gone := httptest.NewServer(nil)
	gone.Close()
	for address, want := range map[string]string{
		other.URL: "is that the admin port?",
		gone.URL:  "no sidecar answers",
	} {
		if _, err := Fetch(t.Context(), address); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", address, err, want)
		}
	}
}
