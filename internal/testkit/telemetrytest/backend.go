// Package telemetrytest receives, on loopback, all that a sidecar exports:
// OTLP over HTTP and gRPC, and Sentry's envelopes.
package telemetrytest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	logspb "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// Backend stands in for a collector and for Sentry.
type Backend struct {
	HTTP, GRPC string // OTLP endpoints
	DSN        string

	mu  sync.Mutex
	got Received
}

// Received is all that has arrived so far.
type Received struct {
	Spans    []Span
	Logs     []Log
	Metrics  []Metric
	Events   []Event
	CheckIns []CheckIn
	// Headers are those of the last HTTP request to each path.
	Headers map[string]http.Header
	// Raw is every body as it was sent, for searching.
	Raw string
}

// Event is a Sentry event.
type Event struct {
	Level, Release, Environment, Message string
	Exception                            []struct{ Type, Value string }
	Fingerprint                          []string
	Tags                                 map[string]string
	Contexts                             map[string]map[string]json.RawMessage
	Breadcrumbs                          []struct{ Message string }
}

// Said returns the line that a list of issues shows after the title.
func (e Event) Said() string {
	first, _, _ := strings.Cut(e.Exception[0].Value, "\n")
	return first
}

// CheckIn is one to a cron monitor in Sentry.
type CheckIn struct {
	ID      string `json:"check_in_id"`
	Monitor string `json:"monitor_slug"`
	Status  string `json:"status"`
}

// Start starts a backend that lasts as long as the test.
func Start(t testing.TB) *Backend {
	t.Helper()
	b := &Backend{got: Received{Headers: map[string]http.Header{}}}
	web := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			if err := b.receive(r, body); err != nil {
				t.Errorf("%s got a body that it cannot read: %v", r.URL.Path, err)
			}
		}
	}))
	t.Cleanup(web.Close)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	rpc := grpc.NewServer()
	tracepb.RegisterTraceServiceServer(rpc, traceService{b: b})
	metricspb.RegisterMetricsServiceServer(rpc, metricsService{b: b})
	logspb.RegisterLogsServiceServer(rpc, logsService{b: b})
	go rpc.Serve(listener) //nolint:errcheck // it ends with Stop
	t.Cleanup(rpc.Stop)

	b.HTTP, b.GRPC, b.DSN = web.URL, "http://"+listener.Addr().String(), DSN(web.URL)
	return b
}

// Hang returns the URL of a server that accepts connections and never answers.
func Hang(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0") // the kernel accepts for it
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return "http://" + listener.Addr().String()
}

// DSN returns a Sentry DSN for the server at url.
func DSN(url string) string { return strings.Replace(url, "://", "://publickey@", 1) + "/1" }

// Received returns a copy of all that has arrived, with the spans in order of their start.
func (b *Backend) Received() Received {
	b.mu.Lock()
	defer b.mu.Unlock()
	got := b.got
	got.Spans = slices.Clone(got.Spans)
	slices.SortStableFunc(got.Spans, func(a, b Span) int { return a.Start.Compare(b.Start) })
	got.Headers = map[string]http.Header{}
	for path, h := range b.got.Headers {
		got.Headers[path] = h.Clone()
	}
	return got
}

func (b *Backend) receive(r *http.Request, body []byte) error {
	b.mu.Lock()
	b.got.Headers[r.URL.Path] = r.Header
	b.mu.Unlock()

	var message proto.Message
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/v1/traces"):
		message = new(tracepb.ExportTraceServiceRequest)
	case strings.HasSuffix(path, "/v1/metrics"):
		message = new(metricspb.ExportMetricsServiceRequest)
	case strings.HasSuffix(path, "/v1/logs"):
		message = new(logspb.ExportLogsServiceRequest)
	default:
		return b.addEnvelope(body)
	}
	if err := proto.Unmarshal(body, message); err != nil {
		return err
	}
	return b.add(message)
}

func (b *Backend) addEnvelope(body []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.got.Raw += string(body)
	lines := bytes.Split(bytes.TrimSpace(body), []byte("\n"))
	for i := 1; i+1 < len(lines); i += 2 {
		var item struct{ Type string }
		if err := json.Unmarshal(lines[i], &item); err != nil {
			return err
		}
		if item.Type == "check_in" {
			var c CheckIn
			if err := json.Unmarshal(lines[i+1], &c); err != nil {
				return err
			}
			b.got.CheckIns = append(b.got.CheckIns, c)
		}
		if item.Type == "event" {
			var event Event
			if err := json.Unmarshal(lines[i+1], &event); err != nil {
				return err
			}
			b.got.Events = append(b.got.Events, event)
		}
	}
	return nil
}

type traceService struct {
	tracepb.UnimplementedTraceServiceServer
	b *Backend
}

func (s traceService) Export(_ context.Context, r *tracepb.ExportTraceServiceRequest) (*tracepb.ExportTraceServiceResponse, error) {
	return new(tracepb.ExportTraceServiceResponse), s.b.add(r)
}

type metricsService struct {
	metricspb.UnimplementedMetricsServiceServer
	b *Backend
}

func (s metricsService) Export(_ context.Context, r *metricspb.ExportMetricsServiceRequest) (*metricspb.ExportMetricsServiceResponse, error) {
	return new(metricspb.ExportMetricsServiceResponse), s.b.add(r)
}

type logsService struct {
	logspb.UnimplementedLogsServiceServer
	b *Backend
}

func (s logsService) Export(_ context.Context, r *logspb.ExportLogsServiceRequest) (*logspb.ExportLogsServiceResponse, error) {
	return new(logspb.ExportLogsServiceResponse), s.b.add(r)
}
