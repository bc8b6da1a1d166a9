// Package status is the live picture of a sidecar: the document that /status
// serves, and its rendering for a person.
package status

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

// Document is what /status serves.
type Document struct {
	// Now is the sidecar's clock, against which the other times are read. [Handler] sets it.
	Now      time.Time `json:"now"`
	Version  string    `json:"version"`
	RunID    string    `json:"run_id,omitempty"`
	Started  time.Time `json:"started"`
	Ready    bool      `json:"ready"`
	NotReady string    `json:"not_ready,omitempty"` // the reason

	Proxy       proxy.Status         `json:"proxy"`
	Recoveries  []telemetry.Recovery `json:"recoveries"`
	Checkpoints *coordinator.Status  `json:"checkpoints"` // nil when they are off
}

// Handler serves the current document as JSON.
func Handler(current func() Document) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		doc := current()
		doc.Now = time.Now()
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_ = doc.WriteJSON(w) // only a client that has left can fail it
	})
}

// WriteJSON writes the document as /status does.
func (d Document) WriteJSON(w io.Writer) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(d)
}

// Fetch asks the sidecar whose admin port listens on the given address.
func Fetch(ctx context.Context, listen string) (Document, error) {
	var doc Document
	host, port, err := net.SplitHostPort(listen)
	if err != nil {
		return doc, fmt.Errorf("the admin address must look like HOST:PORT or :PORT: %w", err)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	address := net.JoinHostPort(host, port)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/status", nil)
	if err != nil {
		return doc, err
	}
	// Its own transport, so that HTTP_PROXY does not apply.
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	resp, err := client.Do(req)
	if err != nil {
		return doc, fmt.Errorf("no sidecar answers at %s; is it running, and is that its --admin-listen address? (%w)", address, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK || json.NewDecoder(resp.Body).Decode(&doc) != nil || doc.Started.IsZero() {
		return doc, fmt.Errorf("%s answered %d, with no sidecar's status; is that the admin port?", address, resp.StatusCode)
	}
	return doc, nil
}
