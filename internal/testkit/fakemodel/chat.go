package fakemodel

import (
	"cmp"
	"net/http"
	"strings"
)

type chat struct {
	req   *Request
	calls int
}

func chatEncoder(req *Request) encoder {
	readMessages(req)
	return &chat{req: req}
}

func (c *chat) object(kind, rest string) string {
	n := itoa(c.req.Number)
	return `{"id":"chatcmpl-` + n + `","object":"` + kind + `","created":` + n + `,"model":` + quote(c.req.Model) + `,` + rest + `}`
}

func (c *chat) chunk(delta, reason string) string {
	return data(c.object("chat.completion.chunk", `"choices":[{"index":0,"delta":{`+delta+`},"finish_reason":`+reason+`}]`))
}

func (c *chat) open(int) string { return c.chunk(`"role":"assistant","content":""`, "null") }

func (*chat) call(b block) string {
	return `"id":"` + b.id + `","type":"function","function":{"name":` + quote(b.name) + `,"arguments":` + quote(b.content) + `}`
}

func (c *chat) start(b block) string {
	if b.kind != toolCall {
		return ""
	}
	c.calls++
	return c.chunk(`"tool_calls":[{"index":`+itoa(c.calls-1)+`,`+c.call(b)+`}]`, "null")
}

func (c *chat) delta(b block, piece string) string {
	switch b.kind {
	case thinking:
		return c.chunk(`"reasoning_content":`+quote(piece), "null")
	case toolCall:
		return c.chunk(`"tool_calls":[{"index":`+itoa(c.calls-1)+`,"function":{"arguments":`+quote(piece)+`}}]`, "null")
	}
	return c.chunk(`"content":`+quote(piece), "null")
}

func (*chat) stop(block) string { return "" }

func (*chat) reason(o outcome) string {
	switch {
	case o.maxTokens:
		return `"length"`
	case o.calls:
		return `"tool_calls"`
	}
	return `"stop"`
}

func (*chat) usage(o outcome) string {
	return `"usage":{"prompt_tokens":` + itoa(o.input) + `,"completion_tokens":` + itoa(o.output) + `,"total_tokens":` + itoa(o.input+o.output) + `}`
}

func (c *chat) finish(o outcome) []string {
	return []string{c.chunk("", c.reason(o)), data(c.object("chat.completion.chunk", `"choices":[],`+c.usage(o))), data("[DONE]")}
}

func (c *chat) whole(o outcome) string {
	var content string
	var calls []string
	for _, b := range o.blocks {
		switch b.kind {
		case text:
			content += b.content
		case toolCall:
			calls = append(calls, "{"+c.call(b)+"}")
		}
	}
	message := `{"role":"assistant","content":` + quote(content) + `,"tool_calls":[` + strings.Join(calls, ",") + `]}`
	return c.object("chat.completion", `"choices":[{"index":0,"message":`+message+`,"finish_reason":`+c.reason(o)+`}],`+c.usage(o))
}

func (*chat) ping() string { return ": keep-alive\n\n" }

func (*chat) overload() string { return data(openAIRefusal(http.StatusServiceUnavailable)) }

func (*chat) refusal(status int) string { return openAIRefusal(status) }

func openAIRefusal(status int) string {
	kind, code := "server_error", "null"
	switch {
	case status == http.StatusServiceUnavailable:
		code = `"server_is_overloaded"`
	case status == http.StatusTooManyRequests:
		kind, code = "requests", `"rate_limit_exceeded"`
	case status < http.StatusInternalServerError:
		kind = "invalid_request_error"
	}
	return `{"error":{"message":` + quote(cmp.Or(http.StatusText(status), "Overloaded")) + `,"type":"` + kind + `","code":` + code + `}}`
}
