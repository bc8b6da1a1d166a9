// Package converse is the dialect of Bedrock's Converse API.
package converse

import (
	"slices"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/dialect/bedrock"
	"agent-sidecar/proxy/internal/framing/eventstream"
	"agent-sidecar/proxy/internal/upstream"
)

// Dialect returns the protocol.
func Dialect() dialect.Dialect {
	return dialect.Dialect{Name: "converse", Framing: eventstream.Framing{}, Match: match, ErrorBody: bedrock.ErrorBody, Open: open}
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
	thinking gjson.Result // Claude's setting

	got      received
	sent     delivered
	splicing splicing
}

func open(req dialect.Request) dialect.Call {
	c := &call{Base: dialect.Base{Req: req}, sent: delivered{openText: none}}
	c.ReadRequest("messages", func(name string, value gjson.Result) {
		switch name {
		case "inferenceConfig":
			c.About.MaxTokens = value.Get("maxTokens").Int()
		case "toolConfig":
			c.Tools = value.Get("tools")
		case "outputConfig":
			c.About.Structured = c.About.Structured || value.Get("textFormat").IsObject()
		case "additionalModelRequestFields":
			c.thinking = value.Get("thinking")
			c.About.Structured = c.About.Structured || slices.ContainsFunc([]string{"output_config.format", "output_format", "response_format"},
				func(path string) bool { return value.Get(path).IsObject() })
		}
	})
	c.About.Tools = c.Tools.Get("0").Exists()
	return bedrock.Wrap(req, c)
}

func (c *call) Begin(start dialect.Start) {
	c.Start = start
	c.got = received{blocks: map[int]block{}}
	c.splicing = splicing{index: map[int]int{}}
}

func (c *call) Repeat() (dialect.Repeat, string) {
	return c.RepeatUnless(slices.ContainsFunc(c.Tools.Get("#.systemTool.name").Array(), func(name gjson.Result) bool { return !onlyReads(name.Str) }))
}

// onlyReads reports whether a tool that the server runs has no side effects.
func onlyReads(name string) bool { return name == "nova_grounding" }
