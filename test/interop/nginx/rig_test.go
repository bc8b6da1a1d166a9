//go:build interop

package nginx_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"agent-sidecar/internal/status"
	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/fakewarp"
	"agent-sidecar/internal/testkit/sidecartest"
)

const (
	firstHalf  = "The invoice is off by a cent because its totals are rounded"
	secondHalf = " twice, once for each line and once at the end."
	arguments  = `{"path":"ledger.go"}`

	agentHeader = "X-Test-Agent"
	// pauseHeader asks the model to stop in mid-answer on a request's first send.
	pauseHeader = "X-Test-Pause"
	pauseMark   = ": pause\n\n"
)

func protocols() []fakeagent.Protocol {
	return []fakeagent.Protocol{fakeagent.Anthropic(), fakeagent.Chat(), fakeagent.Responses(), fakeagent.Gemini(), fakewarp.MultiAgent()}
}

// rig is agents, a sidecar, nginx and a model, in that order.
type rig struct {
	t       *testing.T
	sidecar *sidecartest.Sidecar
	nginx   *front
	model   *fm.Model
	// goOn lets paused answers finish.
	goOn   func()
	agents sync.WaitGroup
	asked  atomic.Int64
}

func newRig(t *testing.T, extra directives) *rig {
	r := &rig{t: t}
	resumed := make(chan struct{})
	r.goOn = sync.OnceFunc(func() { close(resumed) })
	r.model = fm.Func(func(req fm.Request) fm.Turn {
		turn := fm.Say(firstHalf)
		if req.Header.Get(pauseHeader) != "" && len(r.sendsOf(req.Header.Get(agentHeader))) == 1 {
			turn = turn.Emit(pauseMark)
		}
		return turn.Say(secondHalf).Call("write", arguments).Resuming()
	})
	server := sidecartest.Upstream(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if got := req.Header.Get("X-Front-Protocol"); got != "HTTP/2.0" {
			t.Errorf("the sidecar spoke %q to nginx", got)
		}
		r.model.ServeHTTP(pauser{w, resumed, req.Context().Done()}, req)
	}))
	r.nginx = startFront(t, server.URL, extra)
	r.sidecar = binary.Serve(t, nil, "--upstream", r.nginx.url(), "--upstream-ca-file", r.nginx.caFile())
	t.Cleanup(func() {
		r.sidecar.Kill()
		r.agents.Wait()
	})
	return r
}

// pauser waits in place of writing pauseMark.
type pauser struct {
	http.ResponseWriter
	resumed, gone <-chan struct{}
}

func (p pauser) Write(b []byte) (int, error) {
	if string(b) != pauseMark {
		return p.ResponseWriter.Write(b)
	}
	err := http.NewResponseController(p.ResponseWriter).Flush()
	select {
	case <-p.resumed:
	case <-p.gone:
		panic(http.ErrAbortHandler)
	}
	return len(b), err
}

func (r *rig) sendsOf(agent string) []fm.Request {
	return slices.DeleteFunc(r.model.Requests(), func(req fm.Request) bool { return req.Header.Get(agentHeader) != agent })
}

// ask fails the test unless the agent gets the whole answer, in at most so many sends.
func (r *rig) ask(p fakeagent.Protocol, pause bool, mostSends int) fakeagent.Answer {
	name := fmt.Sprint(p.Name, " agent ", r.asked.Add(1))
	header := http.Header{agentHeader: {name}}
	if pause {
		header.Set(pauseHeader, "yes")
	}
	code, body, err := post(r.sidecar.URL+p.Path, p.Request("A question of "+name), header)
	var answer fakeagent.Answer
	if err == nil {
		answer, err = p.Read(body)
	}
	if err != nil || answer.Text != firstHalf+secondHalf || len(answer.Calls) != 1 || answer.Calls[0].Arguments != arguments {
		r.t.Errorf("%s got %d, %v:\n%s", name, code, err, body)
	}
	if sends := len(r.sendsOf(name)); sends > mostSends {
		r.t.Errorf("the model got %d sends for %s, want at most %d", sends, name, mostSends)
	}
	return answer
}

func post(url, body string, header http.Header) (code int, answer string, _ error) {
	req, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	req.Header = header
	resp, err := (&http.Client{Timeout: 3 * sidecartest.Patience}).Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	all, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(all), err
}

// halfAnswered returns once an agent of each protocol has the start of its answer, and the model has paused.
func (r *rig) halfAnswered(mostSends int) {
	r.t.Helper()
	for _, p := range protocols() {
		r.agents.Go(func() { r.ask(p, true, mostSends) })
	}
	r.waitAll("streaming", len(protocols()))
}

// waitAll returns once so many requests are in a state.
func (r *rig) waitAll(state string, want int) {
	r.t.Helper()
	waitUntil(r.t, fmt.Sprintf("%d requests are %s", want, state), func() bool {
		var doc status.Document
		_, body := r.sidecar.Admin("/status")
		must(r.t, json.Unmarshal([]byte(body), &doc))
		n := 0
		for _, req := range doc.Proxy.Requests {
			if req.State == state {
				n++
			}
		}
		return n == want
	})
}

// logged returns once the log has the text so many times, and fails if it has it more often.
func (r *rig) logged(text string, want int) {
	r.t.Helper()
	count := func() int { return strings.Count(r.sidecar.Log(), text) }
	waitUntil(r.t, fmt.Sprintf("the log has %q %d times", text, want), func() bool { return count() >= want })
	if got := count(); got != want {
		r.t.Errorf("the log has %q %d times, want %d", text, got, want)
	}
}

// keepAsking has an agent of each protocol ask again and again until stop is called.
func (r *rig) keepAsking() (stop func()) {
	var stopped atomic.Bool
	for _, p := range protocols() {
		r.agents.Go(func() {
			for !stopped.Load() && !r.t.Failed() {
				r.ask(p, false, 4)
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	return func() { stopped.Store(true) }
}
