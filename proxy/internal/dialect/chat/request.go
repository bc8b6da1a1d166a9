// Package chat is the dialect of OpenAI's Chat Completions API, and of the many servers that copy it.
package chat

import (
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
	choices int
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
	c.ReadRequest("messages", func(name string, value gjson.Result) {
		if value.Type == gjson.Null && name != "stream_options" {
			return
		}
		switch name {
		case "stream_options":
			c.streamOptions = value
		case "max_tokens", "max_completion_tokens":
			c.About.MaxTokens = value.Int()
		case "functions":
			c.About.Tools = c.About.Tools || value.Get("0").Exists()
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
	})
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
	c.hidesUsage = ask && c.About.Stream && c.History.IsArray() && !c.streamOptions.Get("include_usage").Bool()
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
