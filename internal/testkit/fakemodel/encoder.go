package fakemodel

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/tidwall/gjson"
)

// block is a run of one kind of content.
type block struct {
	kind    stepKind
	index   int
	id      string // of a tool call
	name    string
	content string // so far
}

// outcome is how an answer ends.
type outcome struct {
	blocks        []block
	maxTokens     bool
	calls         bool
	input, output int
}

// encoder writes one answer in one protocol. Each method returns bytes for the wire, perhaps none.
type encoder interface {
	open(input int) string
	start(block) string
	delta(b block, piece string) string
	stop(block) string
	finish(outcome) []string // one string an event
	whole(outcome) string    // the non-streaming answer
	ping() string
	overload() string
	refusal(status int) string
}

// framer is an encoder whose streams are not server-sent events.
type framer interface {
	headers(h http.Header, status int, stream bool)
	frame(events string) string
}

// encoderFor reads the request as the protocol of its path. Any other path is read as Chat Completions.
func encoderFor(req *Request) encoder {
	for _, try := range []func(*Request) encoder{bedrockEncoder, anthropicEncoder, responsesEncoder, geminiEncoder, multiagentEncoder} {
		if enc := try(req); enc != nil {
			return enc
		}
	}
	return chatEncoder(req)
}

// readMessages reads the fields that Anthropic's, OpenAI's and Bedrock's requests share.
func readMessages(req *Request) {
	body := gjson.ParseBytes(req.Body)
	req.Model, req.Stream = body.Get("model").Str, body.Get("stream").Bool()
	for _, m := range body.Get("messages").Array() {
		message := Message{Role: m.Get("role").Str}
		if id := m.Get("tool_call_id"); id.Exists() {
			message.Results = []string{id.Str}
		}
		for _, part := range m.Get("content").Array() {
			message.Text += part.Str + part.Get("text").Str
			if id := cmp.Or(part.Get("tool_use_id").Str, part.Get("toolResult.toolUseId").Str); id != "" {
				message.Results = append(message.Results, id)
			}
		}
		req.Messages = append(req.Messages, message)
	}
}

func quote(s string) string { return string(gjson.AppendJSONString(nil, s)) }

func itoa(n int) string { return strconv.Itoa(n) }

func data(payload string) string { return "data: " + payload + "\n\n" }

// named returns an event whose payload begins with its type. Fields, if any, begin with a comma.
func named(name, fields string) string {
	return "event: " + name + "\n" + data(`{"type":"`+name+`"`+fields+`}`)
}
