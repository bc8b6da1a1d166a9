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
	return dialect.Dialect{
		Name:      "chat",
		Match:     match,
		Operation: dialect.OpChat,
		KeyHeader: "Authorization",
		ErrorBody: dialect.OpenAIError,
		Open:      open,
	}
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
	req        dialect.Request
	info       dialect.Info
	messages   gjson.Result
	choices    int
	structured bool
	obstacle   string // to resuming

	start dialect.Start
	got   received
	sent  delivered
}

func open(req dialect.Request) dialect.Call {
	c := &call{req: req, choices: 1}
	gjson.Parse(req.JSON()).ForEach(func(key, value gjson.Result) bool {
		if value.Type == gjson.Null {
			return true
		}
		switch key.Str {
		case "model":
			c.info.Model = value.Str
		case "stream":
			c.info.Stream = value.Bool()
		case "max_tokens", "max_completion_tokens":
			c.info.MaxTokens = value.Int()
		case "messages":
			c.messages, c.info.Opener = value, dialect.Opener(value, "content")
		case "tools", "functions":
			c.info.Tools = c.info.Tools || value.Get("0").Exists()
		case "n":
			c.choices = max(int(value.Int()), 1)
		case "response_format":
			c.structured = c.structured || value.Get("type").Str != "text"
		case "grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar":
			c.structured = true
		case "logprobs":
			if value.Bool() {
				c.obstacle = dialect.Logprobs
			}
		}
		return true
	})
	c.info.Model = cmp.Or(c.info.Model, dialect.PathSegment(req.Path, "/deployments/")) // Azure
	c.info.ReadHistory(c.messages, dialect.HasRole("assistant"), results)
	c.info.Side = c.structured && !c.info.Tools
	if c.choices > 1 {
		c.obstacle = dialect.SeveralChoices
	}
	return c
}

func (c *call) Info() dialect.Info { return c.info }

func (c *call) Begin(start dialect.Start) {
	c.start = start
	c.got = received{finished: map[int64]bool{}, keepsSignatures: start.Spliced}
}

func results(message gjson.Result) []dialect.ToolResult {
	if role := message.Get("role").Str; role != "tool" && role != "function" {
		return nil
	}
	return []dialect.ToolResult{{ID: message.Get("tool_call_id").Str, Name: message.Get("name").Str, Content: message.Get("content").Raw}}
}
