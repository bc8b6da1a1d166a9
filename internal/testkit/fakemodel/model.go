// Package fakemodel is a scripted model server that speaks every protocol the
// sidecar does, and fails on cue. The demo and the tests use it.
package fakemodel

import (
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
)

// Model is an http.Handler. It takes the protocol from the request's path.
type Model struct {
	choose func(Request) Turn
	keep   bool
	count  atomic.Int64

	mu       sync.Mutex
	requests []Request
}

// Script returns a model that plays one turn for each request, and the last for all that follow.
func Script(turns ...Turn) *Model {
	return Func(func(req Request) Turn { return turns[min(req.Number, len(turns))-1] })
}

// Func returns a model that asks choose for each turn. It may be called concurrently.
func Func(choose func(Request) Turn) *Model { return &Model{choose: choose, keep: true} }

// Forgetful is Func without Requests, for long runs.
func Forgetful(choose func(Request) Turn) *Model { return &Model{choose: choose} }

// Requests returns the requests so far.
func (m *Model) Requests() []Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// Request is a request as the model read it.
type Request struct {
	Number      int // from 1
	Time        time.Time
	Method      string
	Path, Query string
	HTTPVersion int
	Peer        string // the client's address, which tells connections apart
	Header      http.Header
	Body        []byte

	Model    string
	Stream   bool
	Messages []Message
}

// Message is one message of a request's history.
type Message struct {
	Role    string // "user", "assistant" or another
	Text    string
	Results []string // the ids of the tool calls that it answers
}

// Steps returns how many tool results the history holds.
func (r Request) Steps() int {
	n := 0
	for _, m := range r.Messages {
		n += len(m.Results)
	}
	return n
}

// Said returns the text that a prefill or a continuation shows the model as
// its own, and the words that it is asked to repeat.
func (r Request) Said() (said, repeat string) {
	n := len(r.Messages)
	if n > 0 && r.Messages[n-1].Role == "assistant" {
		return r.Messages[n-1].Text, ""
	}
	if n < 2 {
		return "", ""
	}
	_, quoted, found := strings.Cut(r.Messages[n-1].Text, "<last_words>")
	if !found {
		return "", ""
	}
	repeat, _, _ = strings.Cut(quoted, "</last_words>")
	return r.Messages[n-2].Text, repeat
}

// Marker returns what an obedient model ends a continuation with, when it adds this to the quoted words.
func (r Request) Marker(added string) string {
	const marker = "<answer_complete/>"
	words := strings.ContainsFunc(added, func(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) })
	if words || len(r.Messages) == 0 || !strings.Contains(r.Messages[len(r.Messages)-1].Text, marker) {
		return ""
	}
	return marker
}

func (m *Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	req := Request{
		Number: int(m.count.Add(1)), Time: time.Now(), Method: r.Method, Path: r.URL.EscapedPath(), Query: r.URL.RawQuery,
		HTTPVersion: r.ProtoMajor, Peer: r.RemoteAddr, Header: r.Header, Body: body,
	}
	enc := encoderFor(&req)
	if m.keep {
		m.mu.Lock()
		m.requests = append(m.requests, req)
		m.mu.Unlock()
	}
	(&player{ctx: r.Context(), w: w, req: req, enc: enc, turn: m.choose(req)}).play()
}

// Server is a handler on a loopback port, for HTTP/1.1 and HTTP/2 without TLS.
type Server struct {
	URL  string // http://127.0.0.1:PORT
	http *http.Server
}

// Serve starts a Server on a free port.
func Serve(h http.Handler) (*Server, error) { return ServeAt("127.0.0.1:0", h) }

// ServeAt starts a Server on the given address, such as that of one that was closed.
func ServeAt(address string, h http.Handler) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	s := &Server{
		URL:  "http://" + listener.Addr().String(),
		http: &http.Server{Handler: h, Protocols: new(http.Protocols), ReadHeaderTimeout: time.Minute},
	}
	s.http.Protocols.SetHTTP1(true)
	s.http.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = s.http.Serve(listener) }()
	return s, nil
}

// Address returns host:port.
func (s *Server) Address() string { return strings.TrimPrefix(s.URL, "http://") }

// Close drops the listener and every connection, as a crash would.
func (s *Server) Close() { _ = s.http.Close() }
