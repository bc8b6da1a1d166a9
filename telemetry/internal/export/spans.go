package export

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/klauspost/compress/gzip"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	collectorpb "go.opentelemetry.io/proto/slim/otlp/collector/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

const protobufType = "application/x-protobuf"

// spanClient posts spans. The SDK's own for HTTP imports gRPC's library: see [overGRPC].
type spanClient struct{ destination }

func (spanClient) Start(context.Context) error { return nil }

func (spanClient) Stop(context.Context) error { return nil }

// UploadTraces tries again, for as long as ctx allows, while the collector is away or busy.
func (c spanClient) UploadTraces(ctx context.Context, spans []*tracepb.ResourceSpans) error {
	header, body, err := c.encode(spans)
	if err != nil {
		return err
	}
	for backoff := time.Second; ; backoff *= 2 {
		again, asked, err := c.post(ctx, header, body)
		if !again || backoff > time.Minute {
			return err
		}
		select {
		case <-time.After(max(backoff, asked)):
		case <-ctx.Done():
			return err
		}
	}
}

var base64ID = regexp.MustCompile(`("(?:traceId|spanId|parentSpanId)": *")([^"]*)`)

func (c spanClient) encode(spans []*tracepb.ResourceSpans) (header http.Header, body []byte, err error) {
	// This message has the same encodings as a request to export.
	message := &tracepb.TracesData{ResourceSpans: spans}
	header = http.Header{"Content-Type": {protobufType}}
	if c.json {
		header.Set("Content-Type", "application/json")
		body, err = protojson.MarshalOptions{UseEnumNumbers: true}.Marshal(message)
		// OTLP's JSON has ids in hex.
		body = base64ID.ReplaceAllFunc(body, func(member []byte) []byte {
			parts := base64ID.FindSubmatch(member)
			id, _ := base64.StdEncoding.DecodeString(string(parts[2]))
			return fmt.Appendf(nil, "%s%x", parts[1], id)
		})
	} else {
		body, err = proto.Marshal(message)
	}
	maps.Copy(header, c.header)
	if c.gzip {
		var compressed bytes.Buffer
		w := gzip.NewWriter(&compressed)
		_, _ = w.Write(body) // a buffer takes all
		_ = w.Close()
		header.Set("Content-Encoding", "gzip")
		body = compressed.Bytes()
	}
	return header, body, err
}

// post says of a failure whether to try again, and how long the collector asked to be left alone.
func (c spanClient) post(ctx context.Context, header http.Header, body []byte) (again bool, asked time.Duration, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return false, 0, err
	}
	req.Header = header.Clone()
	resp, err := c.client.Do(req)
	if err != nil {
		return c.grpc, 0, err // as the SDK's exporters have it
	}
	defer resp.Body.Close()
	reply, _ := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if resp.StatusCode < http.StatusMultipleChoices {
		var result collectorpb.ExportTraceServiceResponse
		unmarshal := proto.Unmarshal
		if c.json {
			unmarshal = protojson.Unmarshal
		}
		if unmarshal(reply, &result) == nil && result.GetPartialSuccess().GetRejectedSpans() > 0 {
			err = fmt.Errorf("%s rejected %d spans: %s", req.URL.Host, result.PartialSuccess.RejectedSpans, result.PartialSuccess.ErrorMessage)
		}
		return false, 0, err
	}
	switch resp.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		again = true
	}
	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
	return again, time.Duration(seconds) * time.Second, fmt.Errorf("%s answered %s: %.200q", req.URL.Host, resp.Status, reply)
}
