// Package anthropic is the dialect of Anthropic's Messages API.
package anthropic

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
)

// Dialect returns the protocol.
func Dialect() dialect.Dialect {
	return dialect.Dialect{
		Name:      "anthropic",
		Match:     match,
		Operation: dialect.OpChat,
		KeyHeader: "X-Api-Key",
		ErrorBody: errorBody,
		Open:      open,
	}
}

const vertexModels = "/publishers/anthropic/models/"

func match(path, _ string) string {
	vertex := strings.Contains(path, vertexModels)
	switch {
	case strings.HasSuffix(path, "/v1/messages/count_tokens"), vertex && strings.HasSuffix(path, "/count-tokens:rawPredict"):
		return dialect.OpCountTokens
	case strings.HasSuffix(path, "/v1/messages"),
		vertex && (strings.HasSuffix(path, ":streamRawPredict") || strings.HasSuffix(path, ":rawPredict")):
		return dialect.OpChat
	}
	return ""
}

type call struct {
	dialect.Base
	req  dialect.Request
	info dialect.Info

	tools      gjson.Result
	mcp        bool
	structured bool
	stored     bool // the server keeps the answer, and a later request builds on its copy
	acted      bool // a server-side tool with side effects was seen to start

	start dialect.Start
	got   received
	sent  delivered
}

func open(req dialect.Request) dialect.Call {
	c := &call{req: req, info: dialect.Info{KeepsCopies: true}, sent: delivered{openText: none}}
	gjson.Parse(req.JSON()).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "model":
			c.info.Model = value.Str
		case "stream":
			c.info.Stream = value.Bool()
		case "max_tokens":
			c.info.MaxTokens = value.Int()
		case "messages":
			c.info.Opener = dialect.Opener(value, "content")
		case "tools":
			c.tools = value
		case "mcp_servers":
			c.mcp = value.Get("0").Exists()
		case "output_format":
			c.structured = c.structured || value.IsObject()
		case "output_config":
			c.structured = c.structured || value.Get("format").IsObject()
		case "thread", "resumption":
			c.stored = c.stored || value.Type != gjson.Null
		}
		return true
	})
	c.info.Model = cmp.Or(c.info.Model, dialect.PathSegment(req.Path, vertexModels))
	c.info.Side = c.structured && !c.tools.Get("0").Exists()
	// After an error in a stream Claude Code tries without streaming, which it never does after a 502.
	c.info.StaysInStream = req.Header.Get("X-Claude-Code-Session-Id") != ""
	return c
}

func (c *call) Info() dialect.Info { return c.info }

func (c *call) Begin(start dialect.Start) {
	c.start = start
	c.got = received{blocks: map[int]dialect.Kind{}}
	c.sent.index = map[int]int{}
}

func (c *call) Repeat() (dialect.Repeat, string) {
	if c.acted {
		return dialect.IfUnsent, dialect.ServerTool
	}
	declared := c.mcp
	c.tools.ForEach(func(_, tool gjson.Result) bool {
		kind := tool.Get("type").Str
		declared = declared || strings.HasPrefix(kind, "code_execution") || strings.HasPrefix(kind, "mcp_")
		return !declared
	})
	if declared {
		return dialect.IfRefused, dialect.ServerTool
	}
	return dialect.Always, ""
}

func errorBody(status int, message string) string {
	kind := "api_error"
	switch {
	case status == http.StatusRequestEntityTooLarge:
		kind = "request_too_large"
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status < http.StatusInternalServerError && status != http.StatusRequestTimeout:
		kind = "invalid_request_error"
	}
	return `{"type":"error","error":{"type":"` + kind + `","message":` + dialect.Quote(message) + `}}`
}
