package telemetry_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

// A proxy reports to the telemetry, which counts its request.
func Example() {
	t, err := telemetry.New(telemetry.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = t.Shutdown(context.Background()) }()

	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"type":"message","content":[{"type":"text","text":"Hello"}],"stop_reason":"end_turn"}`)
	}))
	defer model.Close()
	options := proxy.DefaultOptions()
	options.Routes = []proxy.Route{{Name: "model", Prefix: "/", Upstream: proxy.Upstream{URL: model.URL}}}
	options.Observer = t.Requests()
	p, err := proxy.New(options)
	if err != nil {
		log.Print(err)
		return
	}
	defer p.Close()
	p.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/messages", strings.NewReader(`{"model":"m"}`)))

	scrape := httptest.NewRecorder()
	t.Metrics().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "sidecar_requests_total") {
			fmt.Print(line)
		}
	}
	// Output:
	// sidecar_requests_total{injected="false",method="original",model="m",outcome="complete",route="model"} 1
}
