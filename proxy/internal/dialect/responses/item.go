package responses

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
)

// hasSideEffects reports whether the server runs a declared tool, and may change something by it.
func hasSideEffects(tool gjson.Result) bool {
	kind := tool.Get("type").Str
	return kind == "mcp" || kind == "code_interpreter" || kind == "shell" && inContainer(tool)
}

func inContainer(shell gjson.Result) bool {
	return strings.HasPrefix(shell.Get("environment.type").Str, "container")
}

// item takes note of an output item, and returns the kind of its events. It
// may be shown the same item several times.
func (c *call) item(item gjson.Result) dialect.Kind {
	r := &c.got
	kind, callID := item.Get("type").Str, item.Get("call_id").Str
	r.noteBilled(kind, item)
	switch {
	case kind == "message":
		r.commentary = item.Get("phase").Str == "commentary"
		return dialect.Content
	case kind == "reasoning", kind == "compaction": // both are sealed over the prompt that they were made for
		return dialect.Reasoning
	case kind == "mcp_call", kind == "code_interpreter_call", kind == "shell_call" && inContainer(item):
		c.Acted = true
	case kind == "web_search_call", kind == "file_search_call", kind == "image_generation_call", kind == "program",
		kind == "tool_search_call" && item.Get("execution").Str != "client":
	case strings.HasSuffix(kind, "_output"): // the server has answered the call itself
		c.Acted = c.Acted || kind == "shell_call_output"
		r.summary.Calls = slices.DeleteFunc(r.summary.Calls, func(call dialect.ToolCall) bool { return call.ID == callID })
	case strings.HasSuffix(kind, "_call"), callID != "", kind == "mcp_approval_request":
		// A kind of call that is new since this was written is safer held than not.
		call := dialect.ToolCall{ID: cmp.Or(callID, item.Get("id").Str), Name: cmp.Or(item.Get("name").Str, strings.TrimSuffix(kind, "_call"))}
		call.Add(cmp.Or(item.Get("arguments").String(), item.Get("input").Str, item.Get("action").Raw, item.Get("operation").Raw))
		r.toolCall(call)
		return dialect.Tool
	}
	return dialect.Passive
}

// noteBilled counts a use of a tool that has a fee. Opening a page that a search found has none.
func (r *received) noteBilled(kind string, item gjson.Result) {
	var use dialect.Usage
	id := item.Get("id").Str
	switch {
	case kind == "web_search_call":
		if action := item.Get("action.type").Str; action == "" || action == "search" {
			use.Searches = 1
		}
	case kind == "file_search_call":
		use.FileSearches = 1
	case kind == "image_generation_call":
		use.Images = 1
	case kind == "code_interpreter_call", kind == "shell_call" && inContainer(item):
		use.Containers, id = 1, "container"
	default:
		return
	}
	if r.billed == nil {
		r.billed = map[string]dialect.Usage{}
	}
	r.billed[id] = use
}

func (r *received) toolCall(call dialect.ToolCall) {
	if r.calls[call.ID] {
		if i := slices.IndexFunc(r.summary.Calls, func(known dialect.ToolCall) bool { return known.ID == call.ID }); i >= 0 && len(call.Arguments) > 0 {
			r.summary.Calls[i].Arguments = call.Arguments
		}
		return
	}
	if r.calls == nil {
		r.calls = map[string]bool{}
	}
	r.calls[call.ID], r.summary.Calls = true, append(r.summary.Calls, call)
}

// messageText returns all the text of a message item.
func messageText(item gjson.Result) string {
	var text strings.Builder
	for _, part := range item.Get("content.#.text").Array() {
		text.WriteString(part.Str)
	}
	return text.String()
}
