// Package converse is the dialect of Bedrock's Converse API.
package converse

import (
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/dialect/bedrock"
	"agent-sidecar/proxy/internal/framing/eventstream"
	"agent-sidecar/proxy/internal/upstream"
)

// Dialect returns the protocol.
func Dialect() dialect.Dialect {
	return dialect.Dialect{
		Name:      "converse",
		Framing:   eventstream.Framing{},
		Match:     match,
		KeyHeader: "Authorization",
		ErrorBody: bedrock.ErrorBody,
		Open:      open,
	}
}

func match(req upstream.Request) string {
	switch _, action := bedrock.Split(req.Path); action {
	case "converse", "converse-stream":
		return dialect.OpChat
	case "count-tokens":
		return dialect.OpCountTokens
	}
	return ""
}

type call struct {
	dialect.Base
	req  dialect.Request
	info dialect.Info

	messages, tools gjson.Result
	thinking        gjson.Result // Claude's setting
	structured      bool
	acted           bool // a server-side tool with side effects was seen to start

	start    dialect.Start
	got      received
	sent     delivered
	splicing splicing
}

func open(req dialect.Request) dialect.Call {
	c := &call{req: req, info: bedrock.Info(req), sent: delivered{openText: none}}
	gjson.Parse(req.JSON()).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "messages":
			c.messages, c.info.Opener = value, dialect.Opener(value, "content")
		case "inferenceConfig":
			c.info.MaxTokens = value.Get("maxTokens").Int()
		case "toolConfig":
			c.tools = value.Get("tools")
		case "outputConfig":
			c.structured = c.structured || value.Get("textFormat").IsObject()
		case "additionalModelRequestFields":
			c.thinking = value.Get("thinking")
			c.structured = c.structured || slices.ContainsFunc([]string{"output_config.format", "output_format", "response_format"},
				func(path string) bool { return value.Get(path).IsObject() })
		}
		return true
	})
	c.info.ReadHistory(c.messages, dialect.HasRole("assistant"), results)
	c.info.Tools = c.tools.Get("0").Exists()
	c.info.Side = c.structured && !c.info.Tools
	return c
}

func (c *call) Info() dialect.Info { return c.info }

func (c *call) Begin(start dialect.Start) {
	c.start = start
	c.got = received{blocks: map[int]block{}}
	c.splicing = splicing{index: map[int]int{}}
}

func (*call) Refusal(status int, header http.Header, body string) dialect.Fault {
	return bedrock.Refusal(status, header, body)
}

func (c *call) Repeat() (dialect.Repeat, string) {
	switch {
	case c.acted:
		return dialect.IfUnsent, dialect.ServerTool
	case slices.ContainsFunc(c.tools.Get("#.systemTool.name").Array(), func(name gjson.Result) bool { return !onlyReads(name.Str) }):
		return dialect.IfRefused, dialect.ServerTool
	}
	return dialect.Always, ""
}

// onlyReads reports whether a tool that the server runs has no side effects.
func onlyReads(name string) bool { return name == "nova_grounding" }

func results(message gjson.Result) (all []dialect.ToolResult) {
	for _, block := range message.Get("content").Array() {
		if result := block.Get("toolResult"); result.Exists() {
			all = append(all, dialect.ToolResult{ID: result.Get("toolUseId").Str, Content: result.Get("content").Raw, Failed: result.Get("status").Str == "error"})
		}
	}
	return all
}
