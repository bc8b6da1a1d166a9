package export

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// maxReply bounds a collector's answer, which is empty unless it has a complaint.
const maxReply = 1 << 20

// overGRPC sends the request of an OTLP/HTTP exporter as the unary gRPC call that has the same message.
// gRPC's own library links a debug page whose templates keep the linker from removing any unused method.
type overGRPC struct{ http2 http.RoundTripper }

// grpcMethod returns the path of a signal's call.
func grpcMethod(s Signal) string {
	service := map[Signal]string{Traces: "trace.v1.Trace", Metrics: "metrics.v1.Metrics", Logs: "logs.v1.Logs"}[s]
	return "/opentelemetry.proto.collector." + service + "Service/Export"
}

func (t overGRPC) RoundTrip(req *http.Request) (*http.Response, error) {
	message, err := io.ReadAll(req.Body)
	if _ = req.Body.Close(); err != nil {
		return nil, err
	}
	// A message follows a flag for its compression, and its length.
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	call, err := http.NewRequestWithContext(req.Context(), http.MethodPost, req.URL.String(), bytes.NewReader(frame))
	if err != nil {
		return nil, err
	}
	call.Header = req.Header.Clone()
	call.Header.Set("Content-Type", "application/grpc")
	call.Header.Set("Te", "trailers")
	if encoding := call.Header.Get("Content-Encoding"); encoding != "" {
		frame[0] = 1
		call.Header.Set("Grpc-Encoding", encoding)
		call.Header.Del("Content-Encoding")
	}
	resp, err := t.http2.RoundTrip(call)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if _ = resp.Body.Close(); err != nil {
		return nil, err
	}
	return asHTTP(resp, reply), nil
}

// asHTTP gives the end of a call the form of an OTLP/HTTP response.
func asHTTP(resp *http.Response, reply []byte) *http.Response {
	// A call that fails at once has its status among the headers.
	end := func(name string) string { return cmp.Or(resp.Trailer.Get(name), resp.Header.Get(name)) }
	code := cmp.Or(end("Grpc-Status"), "missing")
	out := &http.Response{StatusCode: http.StatusBadRequest, Header: http.Header{}, Body: http.NoBody, Request: resp.Request}
	switch code {
	case "0":
		out.StatusCode = http.StatusOK
		if len(reply) > 5 && reply[0] == 0 {
			out.Header.Set("Content-Type", protobufType)
			out.Body = io.NopCloser(bytes.NewReader(reply[5:]))
		}
		return out
	case "1", "4", "10", "11", "14", "15": // those that OTLP says to try again
		out.StatusCode = http.StatusServiceUnavailable
	}
	message, _ := url.PathUnescape(end("Grpc-Message"))
	out.Status = "gRPC status " + code
	out.Body = io.NopCloser(strings.NewReader(out.Status + ": " + message))
	return out
}
