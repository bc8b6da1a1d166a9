// Package anthropic is the dialect of Anthropic's Messages API.
package anthropic

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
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

func match(req upstream.Request) string {
	path := req.Path
	vertex := strings.Contains(path, vertexModels)
	// Other APIs have a /messages too.
	messages := "/v1/messages"
	if req.Header.Get("Anthropic-Version") != "" {
		messages = "/messages"
	}
	switch {
	case strings.HasSuffix(path, messages+"/count_tokens"), vertex && strings.HasSuffix(path, "/count-tokens:rawPredict"):
		return dialect.OpCountTokens
	case strings.HasSuffix(path, messages), vertex && (strings.HasSuffix(path, ":streamRawPredict") || strings.HasSuffix(path, ":rawPredict")):
		return dialect.OpChat
	}
	return ""
}

type call struct {
	dialect.Base
	req  dialect.Request
	info dialect.Info

	messages, tools gjson.Result
	mcp             bool
	structured      bool
	stored          bool // the server keeps the answer, and a later request builds on its copy
	acted           bool // a server-side tool with side effects was seen to start

	start    dialect.Start
	got      received
	sent     delivered
	splicing splicing
}

func open(req dialect.Request) dialect.Call {
	return Open(req, dialect.PathSegment(req.Path, vertexModels))
}

// Open begins a call to the model that the body names, or else to the given one.
func Open(req dialect.Request, model string) dialect.Call {
	c := &call{req: req, sent: delivered{openText: none}}
	gjson.Parse(req.JSON()).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "model":
			c.info.Model = value.Str
		case "stream":
			c.info.Stream = value.Bool()
		case "max_tokens":
			c.info.MaxTokens = value.Int()
		case "messages":
			c.messages, c.info.Opener = value, dialect.Opener(value, "content")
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
	c.info.ReadHistory(c.messages, dialect.HasRole("assistant"), results)
	c.info.Model, c.info.Tools = cmp.Or(c.info.Model, model), c.mcp || c.tools.Get("0").Exists()
	c.info.Side = c.structured && !c.tools.Get("0").Exists()
	return c
}

func (c *call) Info() dialect.Info { return c.info }

func (c *call) Begin(start dialect.Start) {
	c.start = start
	c.got = received{blocks: map[int]openBlock{}}
	c.splicing = splicing{index: map[int]int{}}
}

func (c *call) Repeat() (dialect.Repeat, string) {
	if c.acted {
		return dialect.IfUnsent, dialect.ServerTool
	}
	if c.mcp || c.declares("code_execution") || c.declares("mcp_") {
		return dialect.IfRefused, dialect.ServerTool
	}
	return dialect.Always, ""
}

// declares reports whether the request has a tool whose type begins so.
func (c *call) declares(kind string) (found bool) {
	c.tools.ForEach(func(_, tool gjson.Result) bool {
		found = strings.HasPrefix(tool.Get("type").Str, kind)
		return !found
	})
	return found
}

// onlyReads reports whether a tool that the server runs has no side effects.
func (c *call) onlyReads(name string) bool {
	if strings.HasSuffix(name, "code_execution") {
		// Searches and fetches filter their results with code, though no code tool is declared.
		return !c.declares("code_execution") && (name == "code_execution" || c.declares("web_"))
	}
	return name == "web_search" || name == "web_fetch" || name == "advisor" || strings.HasPrefix(name, "tool_search")
}

func results(message gjson.Result) (all []dialect.ToolResult) {
	for _, block := range message.Get("content").Array() {
		if block.Get("type").Str == "tool_result" {
			status := block.Get("status").Str
			all = append(all, dialect.ToolResult{
				ID: block.Get("tool_use_id").Str, Content: block.Get("content").Raw,
				Failed: block.Get("is_error").Bool() || status == "failed", Running: status == "running",
			})
		}
	}
	return all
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
