package main

import (
	"encoding/json"
	"fmt"
	"strings"
)

const modelName = "claude-opus-5"

// protocol is a model's stream as fixed text, so that neither end parses JSON.
type protocol struct {
	path string
	// The provider and model as LiteLLM names them, and the path of its api_base.
	litellmModel, litellmBase string
	// streaming ends a request.
	streaming string
	opening   string
	// A token stands between these.
	beforeToken, afterToken string
	// ending is a format for the number of tokens, which follows countKey.
	ending, countKey string
	lastLine         string
}

func protocolNamed(name string) (protocol, error) {
	event := func(name, fields string) string {
		return "event: " + name + "\ndata: " + `{"type":"` + name + `"` + fields + "}\n\n"
	}
	const chunk = `data: {"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1741570283,` +
		`"model":"gpt-5","service_tier":"default","system_fingerprint":"fp_fc9f1d7035","choices":[`
	switch name {
	case "anthropic":
		return protocol{
			path: "/v1/messages", litellmModel: "anthropic/claude-opus-5", streaming: `"stream":true`,
			opening: event("message_start", `,"message":{"id":"msg_01XFDUDYJgAACzvnptvVoYEL","type":"message","role":"assistant",`+
				`"model":"claude-opus-5","content":[],"stop_reason":null,"usage":{"input_tokens":25,"output_tokens":1}}`) +
				event("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`),
			beforeToken: "event: content_block_delta\n" + `data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"`,
			afterToken:  `"}}` + "\n\n",
			ending: event("content_block_stop", `,"index":0`) +
				event("message_delta", `,"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":%d}`) + event("message_stop", ""),
			countKey: `"end_turn"},"usage":{"output_tokens":`,
			lastLine: `data: {"type":"message_stop"}` + "\n",
		}, nil
	case "chat":
		return protocol{
			path: "/v1/chat/completions", litellmModel: "openai/gpt-4.1", litellmBase: "/v1",
			streaming:   `"stream":true,"stream_options":{"include_usage":true}`,
			opening:     chunk + `{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}]}` + "\n\n",
			beforeToken: chunk + `{"index":0,"delta":{"content":"`,
			afterToken:  `"},"logprobs":null,"finish_reason":null}]}` + "\n\n",
			ending: chunk + `{"index":0,"delta":{},"logprobs":null,"finish_reason":"stop"}]}` + "\n\n" +
				chunk + `],"usage":{"prompt_tokens":25,"completion_tokens":%d}}` + "\n\ndata: [DONE]\n\n",
			countKey: `"completion_tokens":`,
			lastLine: "data: [DONE]\n",
		}, nil
	}
	return protocol{}, fmt.Errorf("no protocol is named %q; there are anthropic and chat", name)
}

// conversation returns a request of at least size bytes, as a coding agent
// sends it: many messages, full of escapes, with the model and stream fields last.
func (p protocol) conversation(size int) string {
	const source = "func (l *Ledger) Total(name string) (int64, error) {\n\tif name == \"\" {\n\t\treturn 0, errors.New(\"ledger: no name\")\n\t}\n" +
		"\t// Rounded once, at the end — see C:\\docs\\naïve.md.\n\treturn round(l.sums[name]), nil\n}\n\n"
	var b strings.Builder
	b.WriteString(`{"max_tokens":32000,"messages":[`)
	for i := 0; b.Len() < size || i%2 == 0; i++ {
		role, text := "user", fmt.Sprintf("The contents of \"ledger_%d.go\":\n%s", i, strings.Repeat(source, 1+i%16))
		if i%2 == 1 {
			role, text = "assistant", fmt.Sprintf("That file rounds only once.\n\nI'll read \"ledger_%d.go\" next, to see who calls `Total`.", i+1)
		}
		if i > 0 {
			b.WriteByte(',')
		}
		quoted, _ := json.Marshal(text) // a string cannot fail
		fmt.Fprintf(&b, `{"role":"%s","content":[{"type":"text","text":%s}]}`, role, quoted)
	}
	b.WriteString(`],"model":"` + modelName + `",` + p.streaming + "}")
	return b.String()
}
