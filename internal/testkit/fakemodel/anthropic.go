package fakemodel

import (
	"net/http"
	"strings"
)

type anthropic struct{ req *Request }

func anthropicEncoder(req *Request) encoder {
	if !strings.Contains(req.Path, "/v1/messages") && !strings.Contains(req.Path, "/publishers/anthropic/") {
		return nil
	}
	readMessages(req)
	return anthropic{req}
}

func (a anthropic) message(content, reason string, input, output int) string {
	return `{"id":"msg_` + itoa(a.req.Number) + `","type":"message","role":"assistant","model":` + quote(a.req.Model) +
		`,"content":[` + content + `],"stop_reason":` + reason + `,"usage":{"input_tokens":` + itoa(input) + `,"output_tokens":` + itoa(output) + `}}`
}

func (a anthropic) open(input int) string {
	return named("message_start", `,"message":`+a.message("", "null", input, 1))
}

// signature names the request that a thinking block was made for.
func (a anthropic) signature() string { return `"sig_` + itoa(a.req.Number) + `"` }

func (anthropic) block(b block, arguments, signature string) string {
	switch b.kind {
	case thinking:
		return `{"type":"thinking","thinking":` + quote(b.content) + `,"signature":` + signature + `}`
	case toolCall:
		return `{"type":"tool_use","id":"` + b.id + `","name":` + quote(b.name) + `,"input":` + arguments + `}`
	}
	return `{"type":"text","text":` + quote(b.content) + `}`
}

func (a anthropic) start(b block) string {
	return named("content_block_start", `,"index":`+itoa(b.index)+`,"content_block":`+a.block(b, "{}", `""`))
}

func (anthropic) blockDelta(b block, kind, field, value string) string {
	return named("content_block_delta", `,"index":`+itoa(b.index)+`,"delta":{"type":"`+kind+`_delta","`+field+`":`+value+`}`)
}

func (a anthropic) delta(b block, piece string) string {
	switch b.kind {
	case thinking:
		return a.blockDelta(b, "thinking", "thinking", quote(piece))
	case toolCall:
		return a.blockDelta(b, "input_json", "partial_json", quote(piece))
	}
	return a.blockDelta(b, "text", "text", quote(piece))
}

func (a anthropic) stop(b block) string {
	stop := named("content_block_stop", `,"index":`+itoa(b.index))
	if b.kind == thinking {
		return a.blockDelta(b, "signature", "signature", a.signature()) + stop
	}
	return stop
}

func (anthropic) reason(o outcome) string {
	switch {
	case o.maxTokens:
		return `"max_tokens"`
	case o.calls:
		return `"tool_use"`
	}
	return `"end_turn"`
}

func (a anthropic) finish(o outcome) []string {
	return []string{
		named("message_delta", `,"delta":{"stop_reason":`+a.reason(o)+`},"usage":{"input_tokens":`+itoa(o.input)+`,"output_tokens":`+itoa(o.output)+`}`),
		named("message_stop", ""),
	}
}

func (a anthropic) whole(o outcome) string {
	if strings.HasSuffix(a.req.Path, "/count_tokens") {
		return `{"input_tokens":` + itoa(o.input) + `}`
	}
	var blocks []string
	for _, b := range o.blocks {
		blocks = append(blocks, a.block(b, b.content, a.signature()))
	}
	return a.message(strings.Join(blocks, ","), a.reason(o), o.input, o.output)
}

func (anthropic) ping() string { return named("ping", "") }

func (a anthropic) overload() string { return "event: error\n" + data(a.refusal(529)) }

func (anthropic) refusal(status int) string {
	kind, message := "api_error", http.StatusText(status)
	switch {
	case status == 529:
		kind, message = "overloaded_error", "Overloaded"
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status == http.StatusUnauthorized:
		kind = "authentication_error"
	case status < http.StatusInternalServerError:
		kind = "invalid_request_error"
	}
	return `{"type":"error","error":{"type":"` + kind + `","message":` + quote(message) + `}}`
}
