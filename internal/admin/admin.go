// Package admin serves the read-only port that probes and scrapers reach from outside the pod.
package admin

import (
	"fmt"
	"net/http"
)

// Handler serves /healthz, /readyz, /metrics and /status. ready returns nil, or why the sidecar is not ready.
func Handler(ready func() error, metrics, status http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := ready(); err != nil {
			http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET /status", status)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "this is the sidecar's admin port, which serves GET /healthz, /readyz, /metrics and /status; "+
			"model requests and /_sidecar/ go to the --listen address", http.StatusNotFound)
	})
	return mux
}
