package e2e_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/fakewarp"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

// Every marker starts with "zebra". Most are plain words, which no pattern for keys would catch.
const (
	markedPrompt = "Tell me of zebraprompt now"
	markedKey    = "sk-zebrakey0123456789"
	markedQuery  = "key=zebraquery"
)

func TestTelemetryHoldsNoPromptAnswerOrKey(t *testing.T) {
	t.Parallel()
	answer := fakemodel.Think("Maybe zebrathought.").Say("It is zebraanswer, and then some more words follow.").Call("Bash", `{"command":"zebraargument"}`).Resuming()
	quotes := func(req fakemodel.Request) string {
		return fmt.Sprintf("cannot take %s with %s%s at %s?%s", markedPrompt, req.Header.Get("X-Api-Key"), req.Header.Get("Authorization"), req.Path, req.Query)
	}
	inJSON := func(text string) string {
		return fmt.Sprintf(`{"type":"error","error":{"type":"api_error","code":"zebraprompt","message":%q}}`, text)
	}
	// A header picks the fault. A request is recovered once, so each fault is both recovered and given up.
	faults := map[string]func(fakemodel.Request) fakemodel.Turn{
		"whole":   func(fakemodel.Request) fakemodel.Turn { return answer },
		"cut":     func(fakemodel.Request) fakemodel.Turn { return answer.CutAfter("zebraanswer", fakemodel.Reset) },
		"in-call": func(fakemodel.Request) fakemodel.Turn { return answer.CutAfter("zebraargument", fakemodel.EOF) },
		"dropped": func(fakemodel.Request) fakemodel.Turn { return fakemodel.Drop() },
		"400":     func(r fakemodel.Request) fakemodel.Turn { return fakemodel.Refuse(400).Body(inJSON(quotes(r))) },
		"500":     func(r fakemodel.Request) fakemodel.Turn { return fakemodel.Refuse(500).Body(inJSON(quotes(r))) },
		"page": func(r fakemodel.Request) fakemodel.Turn {
			return fakemodel.Refuse(502).Body("<p>" + quotes(r) + "</p>")
		},
		"echo": func(r fakemodel.Request) fakemodel.Turn { return fakemodel.Refuse(503).Body(string(r.Body)) },
		"shouted": func(r fakemodel.Request) fakemodel.Turn {
			return fakemodel.Refuse(500).Body(inJSON(strings.ToUpper(quotes(r))))
		},
		"in-stream": func(r fakemodel.Request) fakemodel.Turn {
			return fakemodel.Say("It is zebraanswer.").Emit("event: error\ndata: " + inJSON("after zebraanswer "+quotes(r)) + "\n\n").Then(fakemodel.EOF)
		},
		"garbage": func(fakemodel.Request) fakemodel.Turn { return fakemodel.Raw("data: {zebraanswer\n\n") },
		"redirect": func(r fakemodel.Request) fakemodel.Turn {
			return fakemodel.Refuse(307).Header("Location", "/moved?"+r.Query)
		},
	}
	model := fakemodel.Func(func(r fakemodel.Request) fakemodel.Turn {
		if fault := faults[r.Header.Get("X-Fault")]; fault != nil {
			return fault(r)
		}
		return fakemodel.Refuse(500).Body(quotes(r))
	})

	keyFile := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(keyFile, []byte("zebraroutekey\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, env := range map[string][]string{"the agent's key": nil, "the route's key": {"SIDECAR_UPSTREAM_KEY_FILE=" + keyFile}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := telemetrytest.Start(t)
			s, workspace := serveObserved(t, model, append(exportingTo(backend.HTTP, backend.DSN), env...),
				"--log-level", "debug", "--max-recovery-attempts", "1", "--sentry-traces")
			if err := os.WriteFile(filepath.Join(workspace, "notes"), []byte("zebrafile"), 0o600); err != nil {
				t.Fatal(err)
			}

			var wg sync.WaitGroup
			for _, protocol := range []fakeagent.Protocol{fakeagent.Anthropic(), fakeagent.Chat(), fakeagent.Responses(), fakeagent.Gemini(), fakewarp.MultiAgent()} {
				streamed := protocol.Request(markedPrompt)
				for _, body := range slices.Compact([]string{streamed, strings.Replace(streamed, `"stream":true`, `"stream":false`, 1)}) {
					for fault := range faults {
						wg.Go(func() { sendMarked(t, s.URL+protocol.Path, fault, body) })
					}
				}
			}
			wg.Go(func() { sendMarked(t, s.URL+"/files/zebrapath", "", markedPrompt) })
			wg.Wait()
			wantNoMarker(t, s, backend)
		})
	}
}

func TestBytesPastAnAnswerAreNotLogged(t *testing.T) {
	t.Parallel()
	closed := make(chan struct{})
	s := binary.Serve(t, nil, "--upstream", sidecartest.Upstream(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		defer close(closed)
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}zebraanswer")
		_, _ = io.Copy(io.Discard, conn) // net/http hangs up once it has seen them
	})).URL)
	sendMarked(t, s.URL+"/v1/messages", "", "{}")
	<-closed
	if s.Stop(); strings.Contains(s.Log(), "zebra") {
		t.Error("the log holds them")
	}
}

func sendMarked(t *testing.T, url, fault, body string) {
	req, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		t.Error(err)
		return
	}
	req.URL.RawQuery = strings.TrimPrefix(req.URL.RawQuery+"&"+markedQuery, "&")
	req.Header.Set("X-Fault", fault)
	req.Header.Set("X-Api-Key", markedKey)
	req.Header.Set("Authorization", "Bearer zebratoken")
	req.Header.Set("Cookie", "session=zebracookie")
	req.Header.Set("Baggage", "user=zebrabaggage")
	resp, err := http.DefaultTransport.RoundTrip(req) // follows no redirect
	if err != nil {
		t.Error(err)
		return
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body) // some of these answers are meant to break
}

func wantNoMarker(t *testing.T, s *sidecartest.Sidecar, backend *telemetrytest.Backend) {
	t.Helper()
	_, metrics := s.Admin("/metrics")
	_, status := s.Admin("/status")
	s.Stop()
	got := backend.Received()
	if len(got.Spans) == 0 || len(got.Logs) == 0 || len(got.Metrics) == 0 || len(got.Events) == 0 {
		t.Fatal("a signal is empty, so its silence proves nothing")
	}
	for signal, text := range map[string]string{"the log": s.Log(), "/metrics": metrics, "/status": status, "OTLP or Sentry": got.Raw} {
		if !strings.Contains(text, "budget_exhausted") {
			t.Errorf("%s says nothing of the failures", signal)
		}
		for _, marker := range []string{"zebra", "Zebra", "ZEBRA"} {
			if i := strings.Index(text, marker); i >= 0 {
				t.Errorf("%s holds a marker: %q", signal, text[max(i-200, 0):min(i+100, len(text))])
			}
		}
	}
}
