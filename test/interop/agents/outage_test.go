//go:build interop

package agents_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

const outageLength = time.Minute

// trial is how an agent fared, with its own retries at their defaults.
type trial struct {
	finished bool
	requests int
	took     time.Duration
}

func (r trial) String() string {
	return fmt.Sprintf("finished=%t requests=%d took=%v", r.finished, r.requests, r.took.Round(time.Second))
}

// upstream serves a model in some faulty way, and returns its URL.
type upstream func(t *testing.T, a agent) (url string, _ *fm.Model)

// compare runs an agent against an upstream twice at once: bare, and through the sidecar.
func compare(t *testing.T, a agent, serve upstream) (bare, through trial) {
	var both sync.WaitGroup
	for _, result := range []*trial{&bare, &through} {
		p := newPod(t)
		url, model := serve(t, a)
		if result == &through {
			url = binary.Serve(t, nil, "--upstream", url).URL
		}
		a.setUp(p, url, true)
		both.Go(func() {
			start := time.Now()
			output, err := p.run(t.Context(), with(a.start, prompt)...)
			answer, _ := a.finalAnswer(output)
			*result = trial{finished: err == nil && answer == conclusion, requests: len(model.Requests()), took: time.Since(start)}
		})
	}
	both.Wait()
	t.Logf("bare: %v; through the sidecar: %v", bare, through)
	return bare, through
}

// failing answers with a fault from the first request on, for so long.
func failing(fault fm.Turn, length time.Duration) upstream {
	return func(t *testing.T, _ agent) (string, *fm.Model) {
		began := sync.OnceValue(time.Now)
		model := fm.Func(func(fm.Request) fm.Turn {
			if time.Since(began()) < length {
				return fault
			}
			return fm.Think("That is all.").Say(conclusion)
		})
		return sidecartest.Upstream(t, model).URL, model
	}
}

// unreachable refuses connections for a while: from the start, or once the agent has taken a step.
func unreachable(fromStart bool) upstream {
	return func(t *testing.T, a agent) (string, *fm.Model) {
		model := task(a.plainTurns(1))
		var first *fm.Server
		crash := sync.OnceFunc(func() {
			first.Close()
			time.AfterFunc(outageLength, func() {
				if again, err := fm.ServeAt(first.Address(), model); err == nil {
					<-t.Context().Done()
					again.Close()
				}
			})
		})
		// On an address of its own, no other test takes its port meanwhile.
		first, err := fm.ServeAt("127.0.0.2:0", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if len(model.Requests()) > 0 {
				crash()
				panic(http.ErrAbortHandler)
			}
			model.ServeHTTP(w, req)
		}))
		check(t, err)
		t.Cleanup(first.Close)
		if fromStart {
			crash()
		}
		return first.URL, model
	}
}

// streamsBreak resets every stream before its content, and answers well without streaming.
func streamsBreak(t *testing.T, _ agent) (string, *fm.Model) {
	model := fm.Func(func(req fm.Request) fm.Turn {
		if req.Stream {
			return fm.Fail(fm.Reset)
		}
		return fm.Say(conclusion)
	})
	return sidecartest.Upstream(t, model).URL, model
}

// unavailable has no error code, as from a load balancer.
func unavailable() fm.Turn { return fm.Refuse(503).Body("no healthy upstream") }

func TestALastingOutageCostsThreeMoreRequests(t *testing.T) {
	slow(t)
	eachAgent(t, func(t *testing.T, a agent) {
		faults := map[string]fm.Turn{"503": unavailable(), "529": fm.Refuse(529), "reset before headers": fm.Drop()}
		if a.name == "codex" {
			faults["reset before content"] = fm.Fail(fm.Reset)
		}
		for name, fault := range faults {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				bare, through := compare(t, a, failing(fault, time.Hour))
				if bare.finished || through.finished || bare.requests < 2 || through.requests != bare.requests+3 {
					t.Error("want both to fail after retries, and three more requests through the sidecar")
				}
			})
		}
	})
}

func TestAnOutageThatTheBareAgentSurvivesIsSurvived(t *testing.T) {
	slow(t)
	eachAgent(t, func(t *testing.T, a agent) {
		outages := map[string]upstream{"unreachable in mid-task": unreachable(false), "unreachable from the start": unreachable(true)}
		if a.name == "claude" { // Codex gives up on a 503 in half the time
			outages["503"], outages["only streams break"] = failing(unavailable(), outageLength), streamsBreak
		}
		for name, outage := range outages {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				if bare, through := compare(t, a, outage); !bare.finished || !through.finished {
					t.Error("want both to finish")
				}
			})
		}
	})
}

// Agents retry such a cut with what they got of the answer, so no two of their requests are the same.
func TestEndlessCutsInTextAtMostDoubleTheRequests(t *testing.T) {
	slow(t)
	eachAgent(t, func(t *testing.T, a agent) {
		bare, through := compare(t, a, failing(fm.Think("Hm.").Say("Totals round").Pause(time.Second).Then(fm.Reset), time.Hour))
		if bare.finished || through.finished || through.requests > 2*bare.requests+3 {
			t.Error("want both to fail, and at most twice the requests through the sidecar, plus its budget")
		}
	})
}
