package proxy_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"

	"agent-sidecar/proxy"
)

// A proxy with one route, in front of a model that is overloaded at first.
func Example() {
	var sends atomic.Int32
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if sends.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, `{"choices":[{"message":{"content":"Hello"},"finish_reason":"stop"}]}`)
	}))
	defer model.Close()

	p, err := proxy.New(proxy.Options{
		Routes: []proxy.Route{{Name: "local", Prefix: "/", Upstream: proxy.Upstream{URL: model.URL}}},
	})
	if err != nil {
		log.Panic(err)
	}
	defer p.Close()

	reply := httptest.NewRecorder()
	p.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/v1/chat/completions", strings.NewReader(`{"messages":[]}`)))
	answer, _ := io.ReadAll(reply.Body)
	fmt.Printf("%d after %d sends: %s\n", reply.Code, sends.Load(), answer)
	// Output: 200 after 2 sends: {"choices":[{"message":{"content":"Hello"},"finish_reason":"stop"}]}
}
