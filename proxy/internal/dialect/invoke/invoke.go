// Package invoke is the dialect of Bedrock's InvokeModel for Claude: Anthropic's
// Messages API, with the model in the path and each event in a binary frame.
package invoke

import (
	"strings"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/dialect/anthropic"
	"agent-sidecar/proxy/internal/dialect/bedrock"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/proxy/internal/upstream"
)

// Dialect returns the protocol.
func Dialect() dialect.Dialect {
	return dialect.Dialect{Name: "invoke", Framing: chunks{}, Match: match, ErrorBody: bedrock.ErrorBody, Open: open}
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
	if dialect.Doc(req.JSON()).Get("anthropic_version").Exists() {
		return bedrock.Wrap(req, claude{anthropic.Open(req, bedrock.Model(req))})
	}
	return bedrock.Wrap(req, &opaque{dialect.Base{Req: req}})
}

type claude struct{ dialect.Call }

func (c claude) Read(raw framing.Event) dialect.Event {
	ev := c.Call.Read(raw)
	// Bedrock's message_stop has the call's metrics, from which clients take their usage. It cannot be made up.
	if raw.Name == "message_delta" {
		ev.Ends = 0
	}
	return ev
}
