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
	include gjson.Result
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
	c.ReadRequest("input", c.field)
	if c.conversation || c.background { // the server goes on with a copy of its own, which no later request names
		c.About.Obstacle = cmp.Or(c.About.Obstacle, dialect.StoredResponse)
	}
	c.About.Tools = c.hiddenTools || c.declares(func(gjson.Result) bool { return true })
	c.About.Unreported = c.background && !c.About.Stream // it is fetched later, by a request that is passed through
	c.About.Side = strings.HasSuffix(req.Path, compactPath)
	return c
}

func (c *call) field(name string, value gjson.Result) {
	if value.Type == gjson.Null {
		return
	}
	switch name {
	case "max_output_tokens":
		c.About.MaxTokens = value.Int()
	case c.Req.Quirks.VolatileField:
		c.About.Volatile = value.Raw
	case "prompt":
		c.hiddenTools = true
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
	return has(c.Tools) || has(c.History.Get("0.tools")) || slices.ContainsFunc(c.History.Get("#.tools").Array(), has) // the first is enough for Codex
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
