package probe

import (
	"bytes"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"agent-sidecar/proxy"
)

// protocol is as much of a model API as it takes to ask one question and read the answer.
type protocol struct {
	version, path  string
	keyHeader      string
	body, tools    string
	model          string // this and the next two are paths in the body
	prompt, limit  string
	text, argument string // paths in an event
}

var protocols = map[proxy.Protocol]protocol{
	proxy.ProtocolAnthropic: {
		version: "/v1", path: "/messages", keyHeader: "X-Api-Key",
		body:  `{"stream":true,"messages":[{"role":"user"}]}`,
		tools: `[{` + toolFields + `,"input_schema":` + toolSchema + `}]`,
		model: "model", prompt: "messages.0.content", limit: "max_tokens",
		text: "delta.text", argument: "delta.partial_json",
	},
	proxy.ProtocolChat: {
		version: "/v1", path: "/chat/completions", keyHeader: "Authorization",
		body:  `{"stream":true,"stream_options":{"include_usage":true},"messages":[{"role":"user"}]}`,
		tools: `[{"type":"function","function":{` + toolFields + `,"parameters":` + toolSchema + `}}]`,
		model: "model", prompt: "messages.0.content", limit: "max_tokens",
		text: "choices.0.delta.content", argument: "choices.0.delta.tool_calls.#.function.arguments",
	},
	proxy.ProtocolResponses: {
		version: "/v1", path: "/responses", keyHeader: "Authorization",
		body:  `{"stream":true,"store":false,"input":[{"role":"user"}]}`,
		tools: `[{"type":"function",` + toolFields + `,"parameters":` + toolSchema + `}]`,
		model: "model", prompt: "input.0.content", limit: "max_output_tokens",
		text:     `[@this].#(type=="response.output_text.delta").delta`,
		argument: `[@this].#(type=="response.function_call_arguments.delta").delta`,
	},
	proxy.ProtocolGemini: {
		version: "/v1beta", path: "/models/MODEL:streamGenerateContent?alt=sse", keyHeader: "X-Goog-Api-Key",
		body:   `{"contents":[{"role":"user","parts":[{}]}]}`,
		tools:  `[{"functionDeclarations":[{` + toolFields + `,"parameters":` + toolSchema + `}]}]`,
		prompt: "contents.0.parts.0.text", limit: "generationConfig.maxOutputTokens",
		text: "candidates.0.content.parts.#(thought==~false)#.text", argument: "candidates.0.content.parts.#.functionCall.args",
	},
}

var versioned = regexp.MustCompile(`/v\d+\w*(/|$)`)

// endpoint returns what to add to the upstream's URL, which may have the API's version already.
func (p protocol) endpoint(upstream *url.URL, model string) string {
	path := strings.Replace(p.path, "MODEL", url.PathEscape(strings.TrimPrefix(model, "models/")), 1)
	if versioned.MatchString(upstream.Path) {
		return path
	}
	return p.version + path
}

func (p protocol) header(key string) http.Header {
	h := http.Header{"Content-Type": {"application/json"}}
	if p.keyHeader == "X-Api-Key" {
		h.Set("Anthropic-Version", "2023-06-01")
	}
	if key != "" && p.keyHeader == "Authorization" {
		key = "Bearer " + key
	}
	if key != "" {
		h.Set(p.keyHeader, key)
	}
	return h
}

// request returns the body that asks a prompt. The paths are ours, so setting them cannot fail.
func (p protocol) request(o Options, task Task, prompt string) string {
	body, _ := sjson.Set(p.body, p.prompt, prompt)
	body, _ = sjson.Set(body, p.limit, o.MaxTokens)
	if p.model != "" {
		body, _ = sjson.Set(body, p.model, o.Model)
	}
	if task == Tool {
		body, _ = sjson.SetRaw(body, "tools", p.tools)
	}
	if o.Extra == "" {
		return body
	}
	return gjson.Get("["+body+","+o.Extra+"]", "@join").Raw
}

// read returns the text, and the arguments of the tool calls, in a stream's whole events.
func (p protocol) read(stream []byte) (text, arguments string) {
	var said, called strings.Builder
	collect := func(to *strings.Builder, found gjson.Result) {
		for _, piece := range found.Array() {
			to.WriteString(piece.String())
		}
	}
	end := max(bytes.LastIndex(stream, []byte("\n\n")), bytes.LastIndex(stream, []byte("\n\r")), 0)
	for line := range bytes.Lines(stream[:end]) {
		if data, ok := bytes.CutPrefix(line, []byte("data:")); ok && gjson.ValidBytes(data) {
			collect(&said, gjson.GetBytes(data, p.text))
			collect(&called, gjson.GetBytes(data, p.argument))
		}
	}
	return said.String(), called.String()
}
