package fakemodel

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// responses writes OpenAI's Responses API. A call whose arguments are not a
// JSON object is a custom tool call. A GET of a response's id plays its turn
// under that id, less the events up to starting_after.
type responses struct {
	req      *Request
	number   string // in all its ids
	sequence int    // of the next event
	after    int
	custom   map[int]bool // by block
}

func responsesEncoder(req *Request) encoder {
	_, id, found := strings.Cut(req.Path, "/responses")
	if !found {
		return nil
	}
	r := &responses{req: req, number: itoa(req.Number), after: -1, custom: map[int]bool{}}
	readInput(req)
	if number, again := strings.CutPrefix(id, "/resp_"); again {
		query, _ := url.ParseQuery(req.Query)
		r.number, req.Stream = number, query.Get("stream") == "true"
		r.after, _ = strconv.Atoi(cmp.Or(query.Get("starting_after"), "-1"))
	}
	return r
}

func readInput(req *Request) {
	body := gjson.ParseBytes(req.Body)
	req.Model, req.Stream = body.Get("model").Str, body.Get("stream").Bool()
	for _, item := range body.Get("input").Array() {
		message := Message{Role: item.Get("role").Str, Text: item.Str}
		if item.Type == gjson.String {
			message.Role = "user"
		}
		if strings.HasSuffix(item.Get("type").Str, "_call_output") {
			message.Role, message.Results = "tool", []string{item.Get("call_id").Str}
		}
		for _, part := range item.Get("content").Array() {
			message.Text += part.Str + part.Get("text").Str
		}
		if n := len(req.Messages); n > 0 && message.Role == "assistant" && req.Messages[n-1].Role == "assistant" {
			req.Messages[n-1].Text += message.Text
		} else {
			req.Messages = append(req.Messages, message)
		}
	}
}

func (r *responses) event(name, fields string) string {
	sequence := r.sequence
	if r.sequence++; sequence <= r.after {
		return ""
	}
	if !strings.HasSuffix(name, ".delta") || r.req.Header.Get("X-Codex-Exclude-Stream-Fields") == "" {
		fields = `,"sequence_number":` + itoa(sequence) + fields
	}
	return named(name, fields)
}

func (r *responses) response(status, output, rest string) string {
	return `{"id":"resp_` + r.number + `","object":"response","created_at":` + r.number + `,"model":` + quote(cmp.Or(r.req.Model, "gpt-5")) + `,"status":"` + status + `","output":[` + output + `]` + rest + `}`
}

func (r *responses) open(int) string {
	return r.event("response.created", `,"response":`+r.response("in_progress", "", ""))
}

func (r *responses) id(b block) string { return `"item_` + r.number + "_" + itoa(b.index) + `"` }

func (r *responses) place(b block) string {
	place := `,"item_id":` + r.id(b) + `,"output_index":` + itoa(b.index)
	switch b.kind {
	case text:
		return place + `,"content_index":0`
	case thinking:
		return place + `,"summary_index":0`
	}
	return place
}

func (*responses) part(b block) string {
	if b.kind == thinking {
		return `{"type":"summary_text","text":` + quote(b.content) + `}`
	}
	return `{"type":"output_text","annotations":[],"text":` + quote(b.content) + `}`
}

func (r *responses) item(b block, done bool) string {
	parts, sealed := "", ""
	if done {
		parts, sealed = r.part(b), `,"encrypted_content":"sealed_`+r.number+`"`
	}
	item, call := `{"id":`+r.id(b), `,"call_id":"call_`+r.number+"_"+itoa(b.index)+`","name":`+quote(b.name)
	if done {
		call += `,"status":"completed"`
	}
	switch {
	case b.kind == text:
		return item + `,"type":"message","role":"assistant","content":[` + parts + `]}`
	case b.kind == thinking:
		return item + `,"type":"reasoning","summary":[` + parts + `]` + sealed + `}`
	case r.custom[b.index]:
		return item + `,"type":"custom_tool_call"` + call + `,"input":` + quote(b.content) + `}`
	}
	return item + `,"type":"function_call"` + call + `,"arguments":` + quote(b.content) + `}`
}

// names returns the stems of a block's part events, if it has any, and of its content events, and the field for its content.
func (r *responses) names(b block) (part, content, field string) {
	switch {
	case b.kind == text:
		return "response.content_part", "response.output_text", "text"
	case b.kind == thinking:
		return "response.reasoning_summary_part", "response.reasoning_summary_text", "text"
	case r.custom[b.index]:
		return "", "response.custom_tool_call_input", "input"
	}
	return "", "response.function_call_arguments", "arguments"
}

func (r *responses) added(b block) string {
	b.content = ""
	events := r.event("response.output_item.added", `,"output_index":`+itoa(b.index)+`,"item":`+r.item(b, false))
	if part, _, _ := r.names(b); part != "" {
		events += r.event(part+".added", r.place(b)+`,"part":`+r.part(b))
	}
	return events
}

// start leaves a call to its first piece, which shows what kind of call it is.
func (r *responses) start(b block) string {
	if b.kind == toolCall {
		return ""
	}
	return r.added(b)
}

func (r *responses) delta(b block, piece string) string {
	events := ""
	if b.kind == toolCall && b.content == piece {
		r.custom[b.index] = !strings.HasPrefix(piece, "{")
		events = r.added(b)
	}
	_, content, _ := r.names(b)
	return events + r.event(content+".delta", r.place(b)+`,"delta":`+quote(piece))
}

func (r *responses) stop(b block) string {
	part, content, field := r.names(b)
	events := r.event(content+".done", r.place(b)+`,"`+field+`":`+quote(b.content))
	if part != "" {
		events += r.event(part+".done", r.place(b)+`,"part":`+r.part(b))
	}
	return events + r.event("response.output_item.done", `,"output_index":`+itoa(b.index)+`,"item":`+r.item(b, true))
}

func (r *responses) finish(o outcome) []string {
	response := r.whole(o)
	return []string{r.event("response."+gjson.Get(response, "status").Str, `,"response":`+response)}
}

func (r *responses) whole(o outcome) string {
	if strings.HasSuffix(r.req.Path, "/input_tokens") {
		return `{"object":"response.input_tokens","input_tokens":` + itoa(o.input) + `}`
	}
	var items []string
	for _, b := range o.blocks {
		items = append(items, r.item(b, true))
	}
	status, rest := "completed", `,"usage":{"input_tokens":`+itoa(o.input)+`,"output_tokens":`+itoa(o.output)+`,"total_tokens":`+itoa(o.input+o.output)+`}`
	if o.maxTokens {
		status, rest = "incomplete", rest+`,"incomplete_details":{"reason":"max_output_tokens"}`
	}
	return r.response(status, strings.Join(items, ","), rest)
}

func (r *responses) ping() string { return r.event("keepalive", "") }

func (r *responses) overload() string {
	failure := gjson.Get(openAIRefusal(http.StatusServiceUnavailable), "error").Raw
	return r.event("response.failed", `,"response":`+r.response("failed", "", `,"error":`+failure))
}

func (*responses) refusal(status int) string { return openAIRefusal(status) }
