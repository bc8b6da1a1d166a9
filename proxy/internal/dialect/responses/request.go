// Package responses is the dialect of OpenAI's Responses API.
package responses

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
)

// Dialect returns the protocol.
func Dialect() dialect.Dialect {
	return dialect.Dialect{
		Name:      "responses",
		Match:     match,
		Operation: dialect.OpChat,
		KeyHeader: "Authorization",
		ErrorBody: dialect.OpenAIError,
		Open:      open,
	}
}

const compactPath = "/responses/compact"

func match(req upstream.Request) string {
	switch path := req.Path; {
	case strings.HasSuffix(path, "/responses"), strings.HasSuffix(path, compactPath):
		return dialect.OpChat
	case strings.HasSuffix(path, "/responses/input_tokens"):
		return dialect.OpCountTokens
	}
	return ""
}

type call struct {
	dialect.Base
	req  dialect.Request
	info dialect.Info

	input, tools gjson.Result
	include      gjson.Result
	structured   bool
	// hiddenTools means that a stored prompt may bring tools with side effects.
	hiddenTools  bool
	background   bool
	conversation bool   // the server adds the answer to a history of its own
	unstored     bool   // the request, or the server, has said store: false
	obstacle     string // to resuming
	acted        bool   // a server-side tool with side effects was seen to start
	// running is the id of the background generation that a cursor can read on in.
	running string

	start dialect.Start
	got   received
	sent  delivered
}

func open(req dialect.Request) dialect.Call {
	c := &call{req: req, sent: delivered{sequence: none}}
	gjson.Parse(req.JSON()).ForEach(func(key, value gjson.Result) bool {
		if value.Type != gjson.Null {
			c.field(key.Str, value)
		}
		return true
	})
	c.info.Model = cmp.Or(c.info.Model, dialect.PathSegment(req.Path, "/deployments/")) // Azure
	c.info.ReadHistory(c.input, fromModel, results)
	declared := c.declares(func(gjson.Result) bool { return true })
	c.info.Tools, c.info.Side = declared || c.hiddenTools, strings.HasSuffix(req.Path, compactPath) || c.structured && !declared
	return c
}

func (c *call) field(name string, value gjson.Result) {
	switch name {
	case "model":
		c.info.Model = value.Str
	case "stream":
		c.info.Stream = value.Bool()
	case "max_output_tokens":
		c.info.MaxTokens = value.Int()
	case "input":
		if c.input = value; value.IsArray() {
			c.info.Opener = dialect.Opener(value, "content")
		} else {
			c.info.Opener = []string{value.Raw}
		}
	case "tools":
		c.tools = value
	case c.req.Quirks.VolatileField:
		c.info.Volatile = value.Raw
	case "prompt":
		c.hiddenTools = true
	case "background":
		c.background = value.Bool()
	case "store":
		c.unstored = value.Type == gjson.False
	case "conversation":
		c.conversation, c.info.Conversation = true, cmp.Or(value.Str, value.Get("id").Str)
	case "text":
		format := value.Get("format.type").Str
		c.structured = format != "" && format != "text"
	case "include":
		if c.include = value; strings.Contains(value.Raw, ".logprobs") {
			c.obstacle = dialect.Logprobs
		}
	}
}

// declares reports whether any of the request's tools passes a test. Codex
// lists its tools in an input item, and so does the result of a tool search.
func (c *call) declares(test func(tool gjson.Result) bool) bool {
	found := false
	search := func(tools gjson.Result) bool {
		tools.ForEach(func(_, tool gjson.Result) bool {
			found = test(tool)
			return !found
		})
		return !found
	}
	if search(c.tools) {
		c.input.ForEach(func(_, item gjson.Result) bool { return search(item.Get("tools")) })
	}
	return found
}

func (c *call) Info() dialect.Info { return c.info }

func fromModel(item gjson.Result) bool {
	return item.Get("role").Str == "assistant" || strings.HasSuffix(item.Get("type").Str, "_call")
}

func results(item gjson.Result) []dialect.ToolResult {
	id := cmp.Or(item.Get("call_id").Str, item.Get("approval_request_id").Str)
	if id == "" {
		return nil
	}
	return []dialect.ToolResult{{ID: id, Content: item.Get("output").Raw, Failed: item.Get("status").Str == "failed"}}
}

func (c *call) Begin(start dialect.Start) {
	c.start = start
	if start.Method == dialect.Cursor {
		c.got = received{summary: dialect.Summary{ID: c.running, Model: c.got.summary.Model}, hasText: c.sent.message != nil}
		return
	}
	c.running, c.got = "", received{}
	if start.Spliced {
		c.sent.beginSplice(start.Text)
	}
}

func (c *call) Repeat() (dialect.Repeat, string) {
	switch {
	case c.acted:
		return dialect.IfUnsent, dialect.ServerTool
	case c.hiddenTools || c.declares(hasSideEffects):
		return dialect.IfRefused, dialect.ServerTool
	}
	return dialect.Always, ""
}
