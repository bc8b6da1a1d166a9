package upstream

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"golang.org/x/net/http2"

	"agent-sidecar/proxy/internal/scrub"
	"agent-sidecar/recovery"
)

// Classify describes an error from sending a request or reading its answer.
func Classify(err error) recovery.Failure {
	var (
		certificate *tls.CertificateVerificationError
		notTLS      tls.RecordHeaderError
		send        *SendError
		stream      http2.StreamError
		network     *net.OpError
	)
	text := err.Error()
	f := recovery.Failure{Cause: recovery.CauseReset, Recoverable: true}
	switch {
	case errors.As(err, &certificate):
		f = recovery.Failure{Cause: recovery.CauseCertificate, Message: certificate.Error()}
	case errors.As(err, &notTLS) && notTLS.Conn != nil, errors.Is(err, http.ErrSchemeMismatch):
		f = recovery.Failure{Cause: recovery.CauseCertificate, Message: "the server does not speak TLS; its URL may need http://"}
	case errors.As(err, &send) && !send.Connected:
		f.Cause, f.Message = recovery.CauseDial, "cannot connect: "+text
	case strings.Contains(text, "GOAWAY"): // net/http does not export this error's type
		f.Cause, f.Message = recovery.CauseGoAway, "the server sent GOAWAY and dropped the request"
	case errors.As(err, &stream):
		f.Message = "the stream was reset (RST_STREAM " + stream.Code.String() + ")"
	case strings.Contains(text, "stream error"): // the same, flattened to text by net/http
		f.Message = "the stream was reset (RST_STREAM " + resetCode(text) + ")"
	case strings.Contains(text, "client connection lost"):
		f.Message = "the connection stopped answering HTTP/2 pings"
	case strings.Contains(text, "force closed"): // net/http's words for the other streams of a connection on which a write failed
		f.Message = "the connection broke: a write to it failed"
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		f.Message = "the connection closed before the answer ended"
	case errors.As(err, &network):
		f.Message = "the connection broke: " + network.Err.Error()
	default:
		// Errors about malformed HTTP quote the bytes at fault.
		unquoted, _, _ := strings.Cut(text, `"`)
		f.Message = "the connection broke: " + strings.TrimRight(unquoted, " :")
	}
	return f
}

func resetCode(text string) string {
	for code := http2.ErrCodeNo; code <= http2.ErrCodeHTTP11Required; code++ {
		if strings.Contains(text, "; "+code.String()) {
			return code.String()
		}
	}
	return "with an unknown code"
}

// refusedStream reports whether an HTTP/2 server said that it did not process the request.
func refusedStream(err error) bool {
	text := err.Error()
	return strings.Contains(text, "; "+http2.ErrCodeRefusedStream.String()) || strings.Contains(text, "graceful shutdown GOAWAY")
}

// RequestID returns the id under which the provider knows a response, or "".
func RequestID(h http.Header) string {
	for _, name := range []string{"Request-Id", "X-Request-Id", "X-Generation-Id", "Apim-Request-Id", "X-Amzn-Requestid", "Cf-Ray"} {
		if id := h.Get(name); id != "" {
			return scrub.Name(id)
		}
	}
	return ""
}
