//go:build interop

package death_test

import (
	"net/http"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/miniotest"
	"agent-sidecar/internal/testkit/sidecartest"
)

// A bucket's steps do not look at the claims, so only the journal can tell the old pod.
func TestAPodThatIsReplacedBetweenTwoStepsGetsNoMore(t *testing.T) {
	t.Parallel()
	var replaced atomic.Bool
	var commits atomic.Int64
	bucket := miniotest.Start(t).NewBucket(t)
	watched := behind(t, bucket, func(forward *httputil.ReverseProxy) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if replaced.Load() && r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/generations/") {
				commits.Add(1)
			}
			forward.ServeHTTP(w, r)
		})
	})
	model := &billingModel{bills: map[int]bill{}}
	w := &worker{model: model, late: map[string]bool{}, unanswered: map[int]bool{}}
	args := []string{"--run-id", "fence", "--upstream", sidecartest.Upstream(t, fakemodel.Forgetful(model.answer)).URL, "--store"}
	old := serve(t, append(args, watched)...)
	w.work(t, old, 3)
	old.WaitLog(`"steps":"1-2"`)

	next := serve(t, append(args, bucket)...)
	if !strings.Contains(next.note, w.calls[2]) && !w.late[w.calls[2]] {
		t.Errorf("the new pod is not told of the running step:\n%s", next.note)
	}
	replaced.Store(true)
	began := time.Now()
	// On a machine so busy that the journal outlasts its wait, a step goes ahead.
	if err := w.step(t.Context(), old); err == nil && time.Since(began) < journalWait {
		t.Error("the old pod released a step")
	}
	if code := old.Stop(); code != 4 || commits.Load() > 0 {
		t.Errorf("the old pod made %d commits, and exited with %d", commits.Load(), code)
	}
}
