// Package invoke is the dialect of Bedrock's InvokeModel for Claude: Anthropic's
// Messages API, with the model in the path and each event in a binary frame.
package invoke

import (
	"net/http"
	"strings"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/dialect/anthropic"
	"agent-sidecar/proxy/internal/dialect/bedrock"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/proxy/internal/upstream"
)

// Dialect returns the protocol.
func Dialect() dialect.Dialect {
	return dialect.Dialect{
		Name:      "invoke",
		Framing:   chunks{},
		Match:     match,
		KeyHeader: "Authorization",
		ErrorBody: bedrock.ErrorBody,
		Open:      open,
	}
}

// match leaves out the ids that name another maker's model, since each has a body of its own.
func match(req upstream.Request) string {
	model, action := bedrock.Split(req.Path)
	mayBeClaude := strings.Contains(model, "claude") || strings.Contains(model, "anthropic") || !strings.Contains(model, ".")
	if mayBeClaude && (action == "invoke" || action == "invoke-with-response-stream") {
		return dialect.OpChat
	}
	return ""
}

func open(req dialect.Request) dialect.Call {
	c := call{path: bedrock.Info(req)}
	if body := dialect.Doc(req.JSON()); body.Get("anthropic_version").Exists() {
		c.Call = anthropic.Open(req, c.path.Model)
	} else {
		c.Call = opaque{header: req.Header}
	}
	return c
}

// call gives a call Bedrock's errors.
type call struct {
	dialect.Call
	path dialect.Info
}

func (c call) Info() dialect.Info {
	info := c.Call.Info()
	info.Model, info.Stream = c.path.Model, c.path.Stream
	return info
}

func (c call) Read(raw framing.Event) dialect.Event {
	if ev, failed := bedrock.Failed(raw); failed {
		return ev
	}
	ev := c.Call.Read(raw)
	// Bedrock's message_stop has the call's metrics, from which clients take their usage. It cannot be made up.
	if raw.Name == "message_delta" {
		ev.Ends = 0
	}
	return ev
}

func (call) Refusal(status int, header http.Header, body string) dialect.Fault {
	return bedrock.Refusal(status, header, body)
}

func (call) Fail(out []byte, f dialect.Fault) ([]byte, bool) { return bedrock.Fail(out, f), true }
