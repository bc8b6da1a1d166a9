package upstream

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"

	"agent-sidecar/proxy/internal/scrub"
	"agent-sidecar/recovery"
)

// streamReset finds the code in an error that net/http at times flattens to text.
var streamReset = regexp.MustCompile(`stream error: stream ID \d+; ([\w ]+)`)

// Classify describes an error from sending a request or reading its answer.
func Classify(err error) recovery.Failure {
	var (
		certificate *tls.CertificateVerificationError
		notTLS      tls.RecordHeaderError
		send        *SendError
		network     *net.OpError
	)
	text := err.Error()
	reset := streamReset.FindStringSubmatch(text)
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
	case reset != nil:
		f.Message = "the stream was reset (RST_STREAM " + reset[1] + ")"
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

// refusedStream reports whether an HTTP/2 server said that it did not process the request.
func refusedStream(err error) bool {
	text := err.Error()
	return strings.Contains(text, "; REFUSED_STREAM") || strings.Contains(text, "graceful shutdown GOAWAY")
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
