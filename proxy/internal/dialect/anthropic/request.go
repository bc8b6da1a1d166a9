// Package anthropic is the dialect of Anthropic's Messages API.
package anthropic

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
)

// Dialect returns the protocol.
func Dialect() dialect.Dialect {
	return dialect.Dialect{Name: "anthropic", Match: match, Operation: dialect.OpChat, KeyHeader: "X-Api-Key", ErrorBody: errorBody, Open: open}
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
	mcp bool

	got      received
	sent     delivered
	splicing splicing
}

func open(req dialect.Request) dialect.Call {
	return Open(req, dialect.PathSegment(req.Path, vertexModels))
}

// Open begins a call to the model that the body names, or else to the given one.
func Open(req dialect.Request, model string) dialect.Call {
	c := &call{Base: dialect.Base{Req: req}, sent: delivered{openText: none}}
	c.ReadRequest("messages", func(name string, value gjson.Result) {
		switch name {
		case "max_tokens":
			c.About.MaxTokens = value.Int()
		case "speed":
			c.About.Terms.NoteTier(value.Str)
		case "inference_geo":
			c.About.Terms.InRegion = inRegion(value.Str)
		case "mcp_servers":
			c.mcp = value.Get("0").Exists()
		case "output_format":
			c.About.Structured = c.About.Structured || value.IsObject()
		case "output_config":
			c.About.Structured = c.About.Structured || value.Get("format").IsObject()
		case "thread", "resumption":
			if value.Type != gjson.Null { // the server keeps the answer, and a later request builds on its copy
				c.About.Obstacle = dialect.StoredResponse
			}
		}
	})
	c.About.Model, c.About.Tools = cmp.Or(c.About.Model, model), c.About.Tools || c.mcp
	return c
}

func (c *call) Begin(start dialect.Start) {
	c.Start = start
	c.got = received{blocks: map[int]openBlock{}}
	c.splicing = splicing{index: map[int]int{}}
}

func (c *call) Repeat() (dialect.Repeat, string) {
	return c.RepeatUnless(c.mcp || c.declares("code_execution") || c.declares("mcp_"))
}

// declares reports whether the request has a tool whose type begins so.
func (c *call) declares(kind string) bool {
	return slices.ContainsFunc(c.Tools.Array(), func(tool gjson.Result) bool { return strings.HasPrefix(tool.Get("type").Str, kind) })
}

// onlyReads reports whether a tool that the server runs has no side effects.
func (c *call) onlyReads(name string) bool {
	if strings.HasSuffix(name, "code_execution") {
		// Searches and fetches filter their results with code, though no code tool is declared.
		return !c.declares("code_execution") && (name == "code_execution" || c.declares("web_"))
	}
	return name == "web_search" || name == "web_fetch" || name == "advisor" || strings.HasPrefix(name, "tool_search")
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
