//go:build interop

package death_test

import (
	"bytes"
	"flag"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/miniotest"
	"agent-sidecar/internal/testkit/sidecartest"
)

var costSteps = flag.Int("cost-steps", 600, "after how many steps the store's requests are compared with those after 100")

// requests is what a sidecar has asked of its store. Each page of a listing is a request.
type requests struct {
	all, listings, commits int
	// longestPage counts entries. It shows a listing that grows before that needs a second page.
	longestPage int
}

type requestCounter struct {
	mu sync.Mutex
	requests
}

func (c *requestCounter) count(answer *http.Response) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if answer.Request.Method == http.MethodPut && strings.Contains(answer.Request.URL.Path, "/generations/") {
		c.commits++
	}
	if c.all++; !answer.Request.URL.Query().Has("list-type") {
		return nil
	}
	page, err := io.ReadAll(answer.Body)
	answer.Body = io.NopCloser(bytes.NewReader(page))
	c.listings, c.longestPage = c.listings+1, max(c.longestPage, bytes.Count(page, []byte("<Key>")))
	return err
}

func (c *requestCounter) take() (taken requests) {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken, c.requests = c.requests, requests{}
	return taken
}

// takeAfterCommit waits for a step's generation, so that no step shares its requests with the next.
func (c *requestCounter) takeAfterCommit(t *testing.T) requests {
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(time.Millisecond) {
		c.mu.Lock()
		committed := c.commits > 0
		c.mu.Unlock()
		if committed {
			return c.take()
		}
	}
	t.Fatal("the step was not committed")
	return requests{}
}

func TestStoreRequestsDoNotGrowWithTheRun(t *testing.T) {
	t.Parallel()
	const measured, longestPage = 40, 520
	var counter requestCounter
	model := &billingModel{random: rand.New(rand.NewPCG(*seed, 1)), bills: map[int]bill{}}
	w := &worker{model: model, late: map[string]bool{}, unanswered: map[int]bool{}}
	args := []string{
		"--store", behind(t, miniotest.Start(t).NewBucket(t), func(forward *httputil.ReverseProxy) http.Handler {
			forward.ModifyResponse = counter.count
			return forward
		}),
		"--run-id", "cost", "--upstream", sidecartest.Upstream(t, fakemodel.Forgetful(model.answer)).URL,
		"--transcript-delay", "0s", "--keep-last", "1000000", "--checkpoint-interval", "0s",
	}
	s := serve(t, args...)
	// measure works up to a step, has a new pod take over, and counts its start and its first steps.
	measure := func(at int) (start, step requests) {
		w.work(t, s, at)
		s.Kill()
		counter.take()
		s = serve(t, args...)
		start = counter.take()
		_, err := w.carryOn(s)
		must(t, err)
		// The median, since a pass of retention or a poll of the claim may fall into any one step.
		steps, total := make([]requests, measured), 0
		w.work(t, s, len(w.calls)+1)
		for i := range steps {
			w.work(t, s, len(w.calls)+1)
			steps[i] = counter.takeAfterCommit(t)
			total += steps[i].all
		}
		slices.SortFunc(steps, func(a, b requests) int { return a.all - b.all })
		step = steps[measured/2]
		t.Logf("after %d steps: %d requests before a pod is ready, of which %d list; %d for the median step, and %.1f on average",
			at, start.all, start.listings, step.all, float64(total)/measured)
		return start, step
	}
	earlyStart, earlyStep := measure(100)
	lateStart, lateStep := measure(*costSteps)
	if lateStart.all > earlyStart.all*3/2 || lateStart.longestPage > longestPage {
		t.Errorf("a start grew from %+v to %+v", earlyStart, lateStart)
	}
	if lateStep.all > earlyStep.all*3/2 || lateStep.listings > 0 {
		t.Errorf("a step went from %+v to %+v", earlyStep, lateStep)
	}
}
