// Package status is the live picture of a sidecar: the document that /status
// serves, and its rendering for a person.
package status

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/admin"
	"agent-sidecar/internal/run"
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

	Run         Run                  `json:"run"`
	Proxy       proxy.Status         `json:"proxy"`
	Recoveries  []telemetry.Recovery `json:"recoveries"`
	Checkpoints *coordinator.Status  `json:"checkpoints"` // nil when they are off
}

// Run is how the run stands. Wait is set while its agent is about to be resumed.
type Run struct {
	run.Verdict
	Wait *run.Wait `json:"wait,omitempty"`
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

// Fetch asks the sidecar whose admin port is at a URL.
func Fetch(ctx context.Context, url string) (doc Document, err error) {
	code, body, err := admin.Get(ctx, url+"/status")
	if err == nil && (code != http.StatusOK || json.Unmarshal(body, &doc) != nil || doc.Started.IsZero()) {
		err = fmt.Errorf("%s answered %d, with no sidecar's status; is that the admin port?", url, code)
	}
	return doc, err
}
