package export

import (
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/otel/attribute"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	logspb "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// exportSpan sends one span under these OTEL_EXPORTER_OTLP_* variables.
func exportSpan(t *testing.T, variables ...string) error {
	for _, v := range variables {
		name, value, _ := strings.Cut(v, "=")
		t.Setenv(otlpPrefix+name, value)
	}
	exporter, err := NewTraces()
	check(t, err)
	return exporter.ExportSpans(t.Context(), tracetest.SpanStubs{{
		Name: "chat", SpanKind: trace.SpanKindClient, Attributes: []attribute.KeyValue{attribute.String("note", `"spanId":"AAAA"`)},
		SpanContext: trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{0xfb, 15: 1}, SpanID: trace.SpanID{0xff, 7: 2}}),
	}}.Snapshots())
}

// collector is gRPC's own server, which gives each of its answers once.
type collector struct {
	tracepb.UnimplementedTraceServiceServer
	answers  chan error
	rejected int64
}

func (c collector) Export(ctx context.Context, req *tracepb.ExportTraceServiceRequest) (*tracepb.ExportTraceServiceResponse, error) {
	if token := metadata.ValueFromIncomingContext(ctx, "authorization"); strings.Join(token, "") != "Bearer a,b" {
		return nil, status.Error(codes.Unauthenticated, "who is 100% unknown")
	}
	if req.ResourceSpans[0].ScopeSpans[0].Spans[0].Name != "chat" {
		return nil, status.Error(codes.InvalidArgument, "another span")
	}
	return &tracepb.ExportTraceServiceResponse{PartialSuccess: &tracepb.ExportTracePartialSuccess{RejectedSpans: c.rejected}}, <-c.answers
}

// serveWithClientCertificates returns the variables by which to reach the server.
func serveWithClientCertificates(t *testing.T, handler http.Handler) []string {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.TLS = true, &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	check(t, err)
	file := filepath.Join(t.TempDir(), "pem")
	check(t, os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	return []string{"ENDPOINT=" + server.URL + "/base/", "CERTIFICATE=" + file, "CLIENT_CERTIFICATE=" + file, "CLIENT_KEY=" + file}
}

func TestSpansOverGRPC(t *testing.T) {
	for name, c := range map[string]struct {
		variable string
		answers  []error
		rejected int64
		want     string
	}{
		"compressed":         {variable: "TRACES_COMPRESSION=gzip", answers: []error{nil}},
		"after a restart":    {answers: []error{status.Error(codes.Unavailable, "starting"), nil}},
		"refused, for good":  {variable: "HEADERS=", want: "gRPC status 16: who is 100% unknown"},
		"taken only in part": {answers: []error{nil}, rejected: 1, want: "rejected 1 spans"},
	} {
		t.Run(name, func(t *testing.T) {
			server, answers := grpc.NewServer(), make(chan error, len(c.answers))
			for _, answer := range c.answers {
				answers <- answer
			}
			tracepb.RegisterTraceServiceServer(server, collector{answers: answers, rejected: c.rejected})
			err := exportSpan(t, append(serveWithClientCertificates(t, server), "PROTOCOL=grpc", "HEADERS= Authorization = Bearer%20a%2Cb ,", c.variable)...)
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) || len(answers) > 0 {
				t.Errorf("got %v, with %d answers left; want %q", err, len(answers), c.want)
			}
		})
	}
}

type logCollector struct {
	logspb.UnimplementedLogsServiceServer
	tokens chan []string
}

func (c logCollector) Export(ctx context.Context, _ *logspb.ExportLogsServiceRequest) (*logspb.ExportLogsServiceResponse, error) {
	c.tokens <- metadata.ValueFromIncomingContext(ctx, "token")
	return nil, status.Error(codes.PermissionDenied, "no logs here")
}

func TestTheSDKsExportersKeepTheirSettingsOverGRPC(t *testing.T) {
	server, tokens := grpc.NewServer(), make(chan []string, 1)
	logspb.RegisterLogsServiceServer(server, logCollector{tokens: tokens})
	for _, v := range append(serveWithClientCertificates(t, server), "PROTOCOL=grpc", "LOGS_HEADERS=token=t", "COMPRESSION=gzip") {
		name, value, _ := strings.Cut(v, "=")
		t.Setenv(otlpPrefix+name, value)
	}
	var log strings.Builder
	exporter, err := NewLogs(&Health{Log: slog.New(slog.NewTextHandler(&log, nil)), Count: func(Signal) {}})
	check(t, err)
	check(t, exporter.Export(t.Context(), make([]sdklog.Record, 1)))
	if !strings.Contains(log.String(), "no logs here") || strings.Join(<-tokens, "") != "t" {
		t.Error(log.String())
	}
}

func TestSpansAsCompressedJSON(t *testing.T) {
	got := make(chan string, 1)
	check(t, exportSpan(t, append(serveWithClientCertificates(t, http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		plain, _ := gzip.NewReader(req.Body)
		body, _ := io.ReadAll(plain)
		span := gjson.GetBytes(body, "resourceSpans.0.scopeSpans.0.spans.0.[traceId,spanId,kind,attributes.0.value.stringValue]")
		got <- req.URL.Path + " " + req.Header.Get("Content-Type") + " " + span.Raw
	})), "PROTOCOL=http/json", "COMPRESSION=gzip")...))
	if got, want := <-got, `/base/v1/traces application/json ["fb000000000000000000000000000001","ff00000000000002",3,"\"spanId\":\"AAAA\""]`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
