//go:build interop

package death_test

import (
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/sidecartest"
)

// behind returns the URL of the same bucket behind a proxy.
func behind(t *testing.T, bucket string, proxy func(forward *httputil.ReverseProxy) http.Handler) string {
	location, err := url.Parse(bucket)
	must(t, err)
	query := location.Query()
	endpoint, err := url.Parse(query.Get("endpoint"))
	must(t, err)
	forward := httputil.NewSingleHostReverseProxy(endpoint)
	forward.ErrorLog = log.New(io.Discard, "", 0)
	query.Set("endpoint", sidecartest.Upstream(t, proxy(forward)).URL)
	location.RawQuery = query.Encode()
	return location.String()
}

// withFaults returns the URL of the same bucket behind a proxy that delays every
// request, refuses some, loses the answers to others, and sits on a few.
func withFaults(t *testing.T, bucket string, seed uint64) string {
	return behind(t, bucket, func(forward *httputil.ReverseProxy) http.Handler { return faulty(forward, seed) })
}

func faulty(forward http.Handler, seed uint64) http.Handler {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		fate, delay := random.IntN(100), upTo(random, 60*time.Millisecond)
		mu.Unlock()
		if fate == 0 {
			delay = 3 * time.Second
		}
		switch {
		case !sleep(r.Context(), delay):
		case fate < 5:
			http.Error(w, "<Error><Code>SlowDown</Code></Error>", http.StatusServiceUnavailable)
		case fate < 8:
			forward.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		default:
			forward.ServeHTTP(w, r)
		}
	})
}
