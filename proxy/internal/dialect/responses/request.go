// Package responses is the dialect of OpenAI's Responses API.
package responses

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
		Name:      "responses",
		Match:     match,
		Operation: dialect.OpChat,
		KeyHeader: "Authorization",
		ErrorBody: dialect.OpenAIError,
		Open:      open,
	}
}

const compactPath = "/responses/compact"

func match(path, _ string) string {
	switch {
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
	codex        bool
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
	c := &call{req: req, codex: fromCodex(req.Header), sent: delivered{sequence: none}}
	gjson.Parse(req.JSON()).ForEach(func(key, value gjson.Result) bool {
		if value.Type != gjson.Null {
			c.field(key.Str, value)
		}
		return true
	})
	c.info.Model = cmp.Or(c.info.Model, dialect.PathSegment(req.Path, "/deployments/")) // Azure
	// In a stream Codex waits out a rate limit and compacts a full context, where a
	// 429 or a 400 ends its turn. And it tries a broken stream 6 times, but a 502 30 times.
	c.info.StaysInStream, c.info.Patient = c.codex, c.codex
	// Codex lists its tools even when it asks for a title.
	title := gjson.Get(req.Header.Get("X-Codex-Turn-Metadata"), "thread_source").Str == "thread_title"
	c.info.Side = title || strings.HasSuffix(req.Path, compactPath) ||
		c.obstacle == dialect.StructuredOutput && !c.declares(func(gjson.Result) bool { return true })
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
	case "client_metadata": // Codex shuffles its keys
		c.info.Volatile = value.Raw
	case "background":
		c.background = value.Bool()
	case "store":
		c.unstored = value.Type == gjson.False
	case "conversation":
		c.conversation, c.info.Conversation = true, cmp.Or(value.Str, value.Get("id").Str)
	case "text":
		if format := value.Get("format.type").Str; format != "" && format != "text" {
			c.obstacle = dialect.StructuredOutput
		}
	case "include":
		if c.include = value; strings.Contains(value.Raw, ".logprobs") {
			c.obstacle = cmp.Or(c.obstacle, "logprobs")
		}
	}
}

// fromCodex recognises the one client whose reading of a stream differs from the SDKs'.
func fromCodex(header http.Header) bool {
	for name := range header {
		if strings.HasPrefix(name, "X-Codex-") {
			return true
		}
	}
	return strings.HasPrefix(strings.ToLower(header.Get("Originator")), "codex")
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
	case c.declares(hasSideEffects):
		return dialect.IfRefused, dialect.ServerTool
	}
	return dialect.Always, ""
}
