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
	// looks are for claims and beats.
	looks int
	// longestPage counts entries. It shows a listing that grows before that needs a second page.
	longestPage int
}

type requestCounter struct {
	mu sync.Mutex
	requests
}

func (c *requestCounter) proxy(forward *httputil.ReverseProxy) http.Handler {
	forward.ModifyResponse = c.count
	return forward
}

func (c *requestCounter) count(answer *http.Response) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if answer.Request.Method == http.MethodPut && strings.Contains(answer.Request.URL.Path, "/generations/") {
		c.commits++
	}
	if path := answer.Request.URL.Path; strings.Contains(path, "/claims/") || strings.Contains(path, "/beats/") {
		c.looks++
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
	const measured, mostForAStep, longestPage = 40, 4, 520
	var counter requestCounter
	model := &billingModel{random: rand.New(rand.NewPCG(*seed, 1)), bills: map[int]bill{}}
	w := &worker{model: model, late: map[string]bool{}, unanswered: map[int]bool{}}
	args := []string{
		"--store", behind(t, miniotest.Start(t).NewBucket(t), counter.proxy),
		"--run-id", "cost", "--upstream", sidecartest.Upstream(t, fakemodel.Forgetful(model.answer)).URL,
		"--keep-last", "1000000", "--checkpoint-interval", "0s",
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
		t.Logf("after %d steps: %d requests before a pod is ready, of which %d list; %d for the median step, %d at the 90th percentile, and %.1f on average with retention's",
			at, start.all, start.listings, step.all, steps[measured*9/10].all, float64(total)/measured)
		return start, step
	}
	earlyStart, earlyStep := measure(100)
	lateStart, lateStep := measure(*costSteps)
	if lateStart.all > earlyStart.all*3/2 || lateStart.longestPage > longestPage {
		t.Errorf("a start grew from %+v to %+v", earlyStart, lateStart)
	}
	if max(earlyStep.all, lateStep.all) > mostForAStep || lateStep.listings+lateStep.looks > 0 {
		t.Errorf("a step went from %+v to %+v", earlyStep, lateStep)
	}
}

// With a real model and real tools, nothing shares a write by luck.
func TestSlowStepsCostFourRequestsAndNoHeartbeat(t *testing.T) {
	t.Parallel()
	// Fewer than the small packs that make a commit merge them, and for longer than the poll of the claim.
	const steps, pause = 8, 400 * time.Millisecond
	var counter requestCounter
	model := &billingModel{bills: map[int]bill{}, thinks: pause}
	w := &worker{model: model, late: map[string]bool{}, unanswered: map[int]bool{}}
	s := serve(t, "--run-id", "cost", "--upstream", sidecartest.Upstream(t, fakemodel.Forgetful(model.answer)).URL, "--journal-arguments",
		"--store", behind(t, miniotest.Start(t).NewBucket(t), counter.proxy))
	var counts []int
	var looks int
	for step := range steps + 2 {
		w.work(t, s, step+1)
		time.Sleep(pause)
		if taken := counter.take(); step >= 2 {
			counts, looks = append(counts, taken.all), looks+min(taken.looks, 1)
		}
	}
	t.Logf("requests for each step: %v", counts)
	// The median, since a busy machine may split a write in two.
	if slices.Sort(counts); counts[steps/2] > 4 || looks > 0 {
		t.Errorf("the steps took %v requests, and %d of them looked at claims or beats", counts, looks)
	}
}
