package fakemodel

import (
	"cmp"
	"net/http"
	"path"
	"strings"

	"github.com/tidwall/gjson"
)

// gemini ends its lines with CRLF, as Google's servers do.
type gemini struct {
	req           *Request
	method        string
	input, output int
}

func geminiEncoder(req *Request) encoder {
	model, method, _ := strings.Cut(path.Base(req.Path), ":")
	switch method {
	case "streamGenerateContent", "generateContent", "countTokens", "embedContent", "batchEmbedContents":
	default:
		return nil
	}
	req.Model, req.Stream = model, strings.Contains(req.Query, "alt=sse")
	for _, content := range gjson.GetBytes(req.Body, "contents").Array() {
		message := Message{Role: strings.Replace(content.Get("role").Str, "model", "assistant", 1)}
		for _, part := range content.Get("parts").Array() {
			if !part.Get("thought").Bool() {
				message.Text += part.Get("text").Str
			}
			if result := part.Get("functionResponse"); result.Exists() {
				message.Results = append(message.Results, result.Get("id").Str)
			}
		}
		req.Messages = append(req.Messages, message)
	}
	return &gemini{req: req, method: method}
}

func (g *gemini) response(parts, rest string) string {
	return `{"candidates":[{"content":{"parts":[` + parts + `],"role":"model"}` + rest + `,"index":0}],"usageMetadata":{"promptTokenCount":` + itoa(g.input) +
		`,"candidatesTokenCount":` + itoa(g.output) + `,"totalTokenCount":` + itoa(g.input+g.output) + `},"modelVersion":` + quote(g.req.Model) +
		`,"responseId":"response_` + itoa(g.req.Number) + `"}`
}

func (*gemini) event(payload string) string { return "data: " + payload + "\r\n\r\n" }

func (g *gemini) open(input int) string {
	g.input = input
	return ""
}

func (*gemini) start(block) string { return "" }

func (*gemini) part(b block, piece string) string {
	switch b.kind {
	case thinking:
		return `{"text":` + quote(piece) + `,"thought":true}`
	case toolCall:
		return `{"functionCall":{"id":"` + b.id + `","name":` + quote(b.name) + `,"args":` + b.content + `},"thoughtSignature":"c2lnbmVk"}`
	}
	return `{"text":` + quote(piece) + `}`
}

func (g *gemini) delta(b block, piece string) string {
	if g.output++; b.kind == toolCall && !gjson.Valid(b.content) { // a call comes whole
		return ""
	}
	return g.event(g.response(g.part(b, piece), ""))
}

func (*gemini) stop(block) string { return "" }

func (*gemini) reason(o outcome) string {
	if o.maxTokens {
		return `,"finishReason":"MAX_TOKENS"`
	}
	return `,"finishReason":"STOP"`
}

func (g *gemini) finish(o outcome) []string {
	return []string{g.event(g.response(`{"text":""}`, g.reason(o)))}
}

func (g *gemini) whole(o outcome) string {
	var parts []string
	for _, b := range o.blocks {
		parts = append(parts, g.part(b, b.content))
	}
	answer := g.response(strings.Join(parts, ","), g.reason(o))
	switch g.method {
	case "countTokens":
		return `{"totalTokens":` + itoa(o.input) + `}`
	case "embedContent":
		return `{"embedding":{"values":[0.5,0.25]}}`
	case "batchEmbedContents":
		return `{"embeddings":[{"values":[0.5,0.25]}]}`
	case "streamGenerateContent":
		return "[" + answer + "]"
	}
	return answer
}

func (*gemini) ping() string { return "\r\n\r\n" }

func (g *gemini) overload() string { return g.event(g.refusal(http.StatusServiceUnavailable)) }

func (*gemini) refusal(status int) string {
	name := "INTERNAL"
	switch {
	case status == http.StatusServiceUnavailable:
		name = "UNAVAILABLE"
	case status == http.StatusTooManyRequests:
		name = "RESOURCE_EXHAUSTED"
	case status < http.StatusInternalServerError:
		name = "INVALID_ARGUMENT"
	}
	return `{"error":{"code":` + itoa(status) + `,"message":` + quote(cmp.Or(http.StatusText(status), "Overloaded")) + `,"status":"` + name + `"}}`
}
