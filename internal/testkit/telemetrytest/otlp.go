package telemetrytest

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	logspb "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	spanpb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// Span is an exported span, with its attributes as text.
type Span struct {
	Name, TraceID, ID, Parent string
	Start, End                time.Time
	Failed                    bool
	Links                     []string // the traces
	Attrs, Resource           map[string]string
}

// Log is an exported log record.
type Log struct {
	Severity, Body, TraceID string
	Attrs, Resource         map[string]string
}

// Metric is one export of an instrument.
type Metric struct {
	Name     string
	Resource map[string]string
}

// Span returns the first span of that name, or the zero Span.
func (r Received) Span(name string) Span {
	if i := slices.IndexFunc(r.Spans, func(s Span) bool { return s.Name == name }); i >= 0 {
		return r.Spans[i]
	}
	return Span{}
}

// Tree draws a trace as a viewer does: a span a line, indented under its
// parent, in order of time. A span whose parent is absent starts with "? ".
func (r Received) Tree(traceID string) string {
	spans := slices.DeleteFunc(slices.Clone(r.Spans), func(s Span) bool { return s.TraceID != traceID })
	var b strings.Builder
	var draw func(s Span, indent string)
	draw = func(s Span, indent string) {
		b.WriteString(indent + s.Name + "\n")
		for _, child := range spans {
			if child.Parent == s.ID {
				draw(child, strings.Repeat(" ", len(indent)+2))
			}
		}
	}
	for _, s := range spans {
		if s.Parent == "" {
			draw(s, "")
		} else if !slices.ContainsFunc(spans, func(parent Span) bool { return parent.ID == s.Parent }) {
			draw(s, "? ")
		}
	}
	return b.String()
}

func (b *Backend) add(message proto.Message) error {
	raw, err := proto.Marshal(message)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.got.Raw += string(raw)
	switch m := message.(type) {
	case *tracepb.ExportTraceServiceRequest:
		b.addSpans(m)
	case *logspb.ExportLogsServiceRequest:
		b.addLogs(m)
	case *metricspb.ExportMetricsServiceRequest:
		b.addMetrics(m)
	}
	return err
}

func (b *Backend) addSpans(m *tracepb.ExportTraceServiceRequest) {
	at := func(nanos uint64) time.Time { return time.Unix(0, int64(nanos)) }
	for _, res := range m.GetResourceSpans() {
		for _, scope := range res.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				var links []string
				for _, link := range s.GetLinks() {
					links = append(links, hex.EncodeToString(link.GetTraceId()))
				}
				b.got.Spans = append(b.got.Spans, Span{
					Name: s.GetName(), TraceID: hex.EncodeToString(s.GetTraceId()),
					ID: hex.EncodeToString(s.GetSpanId()), Parent: hex.EncodeToString(s.GetParentSpanId()),
					Start: at(s.GetStartTimeUnixNano()), End: at(s.GetEndTimeUnixNano()),
					Failed: s.GetStatus().GetCode() == spanpb.Status_STATUS_CODE_ERROR, Links: links,
					Attrs: texts(s.GetAttributes()), Resource: texts(res.GetResource().GetAttributes()),
				})
			}
		}
	}
}

func (b *Backend) addLogs(m *logspb.ExportLogsServiceRequest) {
	for _, res := range m.GetResourceLogs() {
		for _, scope := range res.GetScopeLogs() {
			for _, l := range scope.GetLogRecords() {
				b.got.Logs = append(b.got.Logs, Log{
					Severity: l.GetSeverityNumber().String(), Body: text(l.GetBody()), TraceID: hex.EncodeToString(l.GetTraceId()),
					Attrs: texts(l.GetAttributes()), Resource: texts(res.GetResource().GetAttributes()),
				})
			}
		}
	}
}

func (b *Backend) addMetrics(m *metricspb.ExportMetricsServiceRequest) {
	for _, res := range m.GetResourceMetrics() {
		for _, scope := range res.GetScopeMetrics() {
			for _, metric := range scope.GetMetrics() {
				b.got.Metrics = append(b.got.Metrics, Metric{Name: metric.GetName(), Resource: texts(res.GetResource().GetAttributes())})
			}
		}
	}
}

func texts(attrs []*commonpb.KeyValue) map[string]string {
	m := map[string]string{}
	for _, a := range attrs {
		m[a.GetKey()] = text(a.GetValue())
	}
	return m
}

func text(value *commonpb.AnyValue) string {
	switch v := value.GetValue().(type) {
	case *commonpb.AnyValue_BoolValue:
		return strconv.FormatBool(v.BoolValue)
	case *commonpb.AnyValue_IntValue:
		return strconv.FormatInt(v.IntValue, 10)
	case *commonpb.AnyValue_DoubleValue:
		return strconv.FormatFloat(v.DoubleValue, 'f', -1, 64)
	case *commonpb.AnyValue_ArrayValue:
		var items []string
		for _, item := range v.ArrayValue.GetValues() {
			items = append(items, text(item))
		}
		return "[" + strings.Join(items, ",") + "]"
	default:
		return value.GetStringValue()
	}
}
