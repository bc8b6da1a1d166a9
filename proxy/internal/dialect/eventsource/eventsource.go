// Package eventsource is the dialect of every request that is not a model
// call. If its answer is a plain event stream, MCP's included, it can be
// resumed by Last-Event-ID; anything else is only passed through.
package eventsource

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/net/http/httpguts"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/proxy/internal/framing/sse"
	"agent-sidecar/proxy/internal/upstream"
)

// Dialect returns the protocol. It has no operation, which tells the relay to hold nothing back.
func Dialect() dialect.Dialect {
	return dialect.Dialect{
		Name:  "sse",
		Match: func(upstream.Request) string { return "" },
		Open:  func(req dialect.Request) dialect.Call { return &call{Base: dialect.Base{Req: req}} },
	}
}

const sessionHeader = "Mcp-Session-Id"

type call struct {
	dialect.Base

	lastID  string
	session string        // MCP's, if the response began one
	retry   time.Duration // that the server has asked for
	due     int           // see awaited
	counted bool
	// polling is set when this attempt's server has said when to come back.
	polling bool
}

func (c *call) Begin(dialect.Start) { c.polling = false }

func (c *call) Opened(header http.Header) { c.session = cmp.Or(header.Get(sessionHeader), c.session) }

// awaited returns how many JSON-RPC responses are still to come. It reads the
// request only once the answer has turned out to be an event stream.
func (c *call) awaited() int {
	if !c.counted {
		c.counted = true
		c.due = messages(c.Req.JSON(), func(m gjson.Result) bool { return m.Get("method").Exists() && m.Get("id").Exists() })
	}
	return c.due
}

// messages counts the JSON-RPC messages in a text, one or a batch, that pass a test.
func messages(text string, test func(gjson.Result) bool) int {
	n := 0
	for _, m := range gjson.Parse(text).Array() {
		if m.Get("jsonrpc").Exists() && test(m) {
			n++
		}
	}
	return n
}

func (c *call) Read(raw framing.Event) dialect.Event {
	ev := dialect.Event{Event: raw, Kind: dialect.Heartbeat}
	if raw.Data == "" {
		return ev
	}
	ev.Kind = dialect.Content
	if c.awaited() > 0 {
		// A resumed stream may stay open after the response, so the response is the ending.
		c.due -= messages(raw.Data, func(m gjson.Result) bool { return !m.Get("method").Exists() })
		if c.due <= 0 {
			ev.Ends = dialect.Terminal
		}
	}
	return ev
}

func (c *call) Write(out []byte, ev *dialect.Event) []byte {
	if id, ok := sse.Field(ev.Event, "id"); ok && !strings.Contains(id, "\x00") {
		c.lastID = id
	}
	if retry, ok := sse.Field(ev.Event, "retry"); ok {
		if ms, err := strconv.ParseUint(retry, 10, 32); err == nil {
			c.retry, c.polling = time.Duration(ms)*time.Millisecond, true
		}
	}
	// MCP's older transport says here where to post, and knows nothing of the route's prefix.
	if ev.Name == "endpoint" {
		if local := c.Req.Local(ev.Data); local != ev.Data {
			return append(out, strings.Replace(ev.Raw, ev.Data, local, 1)...)
		}
	}
	return append(out, ev.Raw...)
}

// Complete is true unless a response is missing. A server that closes on
// purpose, to be polled, is not failing: the client sees the close and comes back.
func (c *call) Complete() bool { return c.awaited() <= 0 || c.polling && c.lastID != "" }

func (c *call) Repeat() (dialect.Repeat, string) {
	switch c.Req.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		if c.Req.Body.Len() == 0 {
			return dialect.Always, ""
		}
	}
	return dialect.IfUnsent, dialect.MayHaveArrived
}

func (c *call) Reconnect() (dialect.Resumption, bool) {
	if c.lastID == "" || !httpguts.ValidHeaderFieldValue(c.lastID) {
		return dialect.Resumption{}, false
	}
	get := c.Req.Request
	get.Method, get.Body, get.Upload, get.Header = http.MethodGet, nil, nil, get.Header.Clone()
	get.Header.Del("Content-Type")
	get.Header.Set("Accept", "text/event-stream")
	get.Header.Set("Last-Event-ID", c.lastID)
	if c.session != "" {
		get.Header.Set(sessionHeader, c.session)
	}
	return dialect.Resumption{Method: dialect.Cursor, Request: get, Wait: c.retry}, true
}

func (c *call) Resume(dialect.Cut) (dialect.Resumption, string) {
	return dialect.Resumption{}, "no_event_id"
}
