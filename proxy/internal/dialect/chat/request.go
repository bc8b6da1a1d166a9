// Package chat is the dialect of OpenAI's Chat Completions API, and of the many servers that copy it.
package chat

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
)

// Dialect returns the protocol.
func Dialect() dialect.Dialect {
	return dialect.Dialect{Name: "chat", Match: match, Operation: dialect.OpChat, Open: open}
}

func match(req upstream.Request) string {
	switch path := req.Path; {
	case strings.HasSuffix(path, "/chat/completions"):
		return dialect.OpChat
	case strings.HasSuffix(path, "/embeddings"):
		return dialect.OpEmbeddings
	}
	return ""
}

type call struct {
	dialect.Base
	messages gjson.Result
	choices  int
	// searches means that the model searches the web, once a request.
	searches      bool
	streamOptions gjson.Result
	// hidesUsage means that only the sidecar has asked for it.
	hidesUsage bool

	got  received
	sent delivered
}

func open(req dialect.Request) dialect.Call {
	c := &call{Base: dialect.Base{Req: req}, choices: 1}
	for key, value := range gjson.Parse(req.JSON()).ForEach {
		if key.Str == "stream_options" {
			c.streamOptions = value
		}
		if value.Type == gjson.Null {
			continue
		}
		switch key.Str {
		case "model":
			c.About.Model = value.Str
		case "stream":
			c.About.Stream = value.Bool()
		case "max_tokens", "max_completion_tokens":
			c.About.MaxTokens = value.Int()
		case "messages":
			c.messages, c.About.Opener = value, dialect.Opener(value, "content")
		case "tools", "functions":
			c.About.Tools = c.About.Tools || value.Get("0").Exists()
		case "service_tier":
			c.About.Terms.NoteTier(value.Str)
		case "web_search_options":
			c.searches = true
		case "n":
			c.choices = max(int(value.Int()), 1)
		case "response_format":
			c.About.Structured = c.About.Structured || value.Get("type").Str != "text"
		case "grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar":
			c.About.Structured = true
		case "logprobs":
			if value.Bool() {
				c.About.Obstacle = dialect.Logprobs
			}
		}
	}
	c.About.Model = cmp.Or(c.About.Model, dialect.PathSegment(req.Path, "/deployments/")) // Azure
	c.About.ReadHistory(c.messages, dialect.HasRole("assistant"), results)
	if c.choices > 1 {
		c.About.Obstacle = dialect.SeveralChoices
	}
	return c
}

func (c *call) Begin(start dialect.Start) {
	c.Start = start
	c.got = received{finished: map[int64]bool{}, keepsSignatures: start.Spliced}
}

// AskUsage adds a piece to the body, and copies none of it.
func (c *call) AskUsage(req upstream.Request, ask bool) (upstream.Request, bool) {
	const option = `{"include_usage":true}`
	c.hidesUsage = ask && c.About.Stream && c.messages.IsArray() && !c.streamOptions.Get("include_usage").Bool()
	if !c.hidesUsage {
		return req, false
	}
	if c.Start.Method == dialect.Original {
		req = c.Req.Request // it is not compressed
	}
	last := len(req.Body) - 1
	head, whole := strings.CutSuffix(strings.TrimSpace(req.Body[last]), "}")
	switch {
	case !whole:
		c.hidesUsage = false
	case c.streamOptions.Exists():
		body := dialect.Split(req.Body.String())
		if body.Set("stream_options", option); c.streamOptions.IsObject() {
			body.Set("stream_options", string(dialect.Doc(c.streamOptions.Raw).SetRaw("include_usage", "true")))
		}
		req.Body = body.Pieces()
	default:
		req.Body = append(req.Body[:last:last], head, `,"stream_options":`+option+"}")
	}
	return req, c.hidesUsage
}

func results(message gjson.Result) []dialect.ToolResult {
	if role := message.Get("role").Str; role != "tool" && role != "function" {
		return nil
	}
	return []dialect.ToolResult{{ID: message.Get("tool_call_id").Str, Name: message.Get("name").Str, Content: message.Get("content").Raw}}
}
