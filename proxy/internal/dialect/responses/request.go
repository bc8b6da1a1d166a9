// Package responses is the dialect of OpenAI's Responses API.
package responses

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
)

// Dialect returns the protocol.
func Dialect() dialect.Dialect {
	return dialect.Dialect{Name: "responses", Match: match, Operation: dialect.OpChat, Open: open}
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

	input, tools gjson.Result
	include      gjson.Result
	// hiddenTools means that a stored prompt may bring tools with side effects.
	hiddenTools  bool
	background   bool
	conversation bool // the server adds the answer to a history of its own
	unstored     bool // the request, or the server, has said store: false
	// running is the id of the background generation that a cursor can read on in.
	running string

	got  received
	sent delivered
}

func open(req dialect.Request) dialect.Call {
	c := &call{Base: dialect.Base{Req: req}, sent: delivered{sequence: none}}
	for key, value := range gjson.Parse(req.JSON()).ForEach {
		if value.Type != gjson.Null {
			c.field(key.Str, value)
		}
	}
	c.About.Model = cmp.Or(c.About.Model, dialect.PathSegment(req.Path, "/deployments/")) // Azure
	if c.conversation || c.background {                                                   // the server goes on with a copy of its own, which no later request names
		c.About.Obstacle = cmp.Or(c.About.Obstacle, dialect.StoredResponse)
	}
	c.About.ReadHistory(c.input, fromModel, results)
	c.About.Tools = c.hiddenTools || c.declares(func(gjson.Result) bool { return true })
	c.About.Unreported = c.background && !c.About.Stream // it is fetched later, by a request that is passed through
	c.About.Side = strings.HasSuffix(req.Path, compactPath)
	return c
}

func (c *call) field(name string, value gjson.Result) {
	switch name {
	case "model":
		c.About.Model = value.Str
	case "stream":
		c.About.Stream = value.Bool()
	case "max_output_tokens":
		c.About.MaxTokens = value.Int()
	case "input":
		if c.input = value; value.IsArray() {
			c.About.Opener = dialect.Opener(value, "content")
		} else {
			c.About.Opener = []string{value.Raw}
		}
	case "tools":
		c.tools = value
	case c.Req.Quirks.VolatileField:
		c.About.Volatile = value.Raw
	case "prompt":
		c.hiddenTools = true
	case "service_tier":
		c.About.Terms.NoteTier(value.Str)
	case "background":
		c.background = value.Bool()
	case "store":
		c.unstored = value.Type == gjson.False
	case "conversation":
		c.conversation, c.About.Conversation = true, cmp.Or(value.Str, value.Get("id").Str)
	case "text":
		format := value.Get("format.type").Str
		c.About.Structured = format != "" && format != "text"
	case "include":
		if c.include = value; strings.Contains(value.Raw, ".logprobs") {
			c.About.Obstacle = dialect.Logprobs
		}
	}
}

// declares reports whether any of the request's tools passes a test. Codex
// lists its tools in an input item, and so does the result of a tool search.
func (c *call) declares(test func(tool gjson.Result) bool) bool {
	has := func(tools gjson.Result) bool {
		for _, tool := range tools.ForEach {
			if test(tool) {
				return true
			}
		}
		return false
	}
	return has(c.tools) || has(c.input.Get("0.tools")) || slices.ContainsFunc(c.input.Get("#.tools").Array(), has) // the first is enough for Codex
}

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
	c.Start = start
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
	return c.RepeatUnless(c.hiddenTools || c.declares(hasSideEffects))
}
