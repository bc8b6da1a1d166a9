package dialect

import (
	"strings"

	"github.com/tidwall/gjson"
)

// Contents are what a person would read in one of a [Prompt]'s messages.
type Contents struct {
	// User is whether it has a user's role, as some protocols' results have too.
	User bool
	// Texts are its blocks of text, without reasoning. A block of another kind, such as an image, is named in brackets.
	Texts []string
	// Results have text, and not JSON, for their Content.
	Results []ToolResult
}

// ReadMessage reads a message of any protocol. As with [SplitPrompt], their names do not clash.
func ReadMessage(json string) (m Contents) {
	message := gjson.Parse(json)
	if message.Type == gjson.String {
		return Contents{User: true, Texts: []string{message.Str}}
	}
	o := membersOf(message)
	if role := o["role"].Str; !m.readResult(o) && (role != "" || o["type"].Str == "") {
		m.User = role == "user" || role == ""
		m.readBlocks(o.first("content", "parts", "refusal"))
	}
	return m
}

func (m *Contents) readResult(o members) bool {
	r, content, ok := o.result()
	if ok {
		m.Results = append(m.Results, ToolResult{ID: r.ID, Name: r.Name, Content: textOf(content)})
	}
	return ok
}

// result reads a message or a block that is a tool's result, but for its content.
func (o members) result() (_ ToolResult, content gjson.Result, ok bool) {
	role, kind, status := o["role"].Str, o["type"].Str, o["status"].Str
	switch wrapped := o.first("toolResult", "functionResponse", "function_response"); {
	case wrapped.Exists():
		r := membersOf(wrapped)
		failed := r["status"].Str == "error" || r["response"].Get("error").Exists()
		return ToolResult{ID: r.first("toolUseId", "id").Str, Name: r["name"].Str, Failed: failed}, r.first("content", "response"), true
	case kind == "tool_result":
		return ToolResult{ID: o["tool_use_id"].Str, Failed: o["is_error"].Bool() || status == "failed", Running: status == "running"}, o["content"], true
	case strings.HasSuffix(kind, "_output"), kind == "mcp_approval_response":
		return ToolResult{ID: o.first("call_id", "approval_request_id", "id").Str, Failed: status == "failed"}, o["output"], true
	}
	return ToolResult{ID: o["tool_call_id"].Str, Name: o["name"].Str}, o["content"], (role == "tool" || role == "function") && !o["parts"].Exists()
}

// results returns those in a message, with JSON for their Content.
func (o members) results() (all []ToolResult) {
	if r, content, ok := o.result(); ok {
		r.Content = content.Raw
		return []ToolResult{r}
	}
	for _, block := range o.first("content", "parts").Array() {
		if r, content, ok := membersOf(block).result(); ok {
			r.Content = content.Raw
			all = append(all, r)
		}
	}
	return all
}

// fromModel reports whether the model wrote a message.
func fromModel(message gjson.Result) bool {
	role := message.Get("role").Str
	return role == "assistant" || role == "model" || role == "" && strings.HasSuffix(message.Get("type").Str, "_call")
}

// opener returns the text of the first user message. It leaves out cache markers, which move from request to request.
func opener(history gjson.Result) (texts []string) {
	if history.Type != gjson.String {
		history = membersOf(history.Get(`#(role=="user")`)).first("content", "parts")
	}
	for _, part := range history.ForEach { // a string is its own one part
		if part.IsObject() {
			part = part.Get("text")
		}
		texts = append(texts, part.Raw)
	}
	return texts
}

func (m *Contents) readBlocks(content gjson.Result) {
	for _, block := range content.Array() {
		o := membersOf(block)
		kind := o["type"].Str
		switch text := o.first("text", "refusal"); {
		case block.Type == gjson.String:
			m.Texts = append(m.Texts, block.Str)
		case m.readResult(o), o["thought"].Bool():
		case text.Type == gjson.String:
			m.Texts = append(m.Texts, text.Str)
		case o["json"].Exists():
			m.Texts = append(m.Texts, o["json"].Raw)
		case strings.Contains(kind, "image") || strings.Contains(kind, "screenshot") || o["image"].Exists():
			m.Texts = append(m.Texts, "[image]")
		case kind == "input_audio" || o.first("document", "file", "file_data", "file_id", "source", "video", "inlineData", "inline_data", "fileData").Exists():
			m.Texts = append(m.Texts, "[file]")
		}
	}
}

// textOf returns a result's text, or its JSON if it has none.
func textOf(content gjson.Result) string {
	if o := membersOf(content); content.IsObject() && !o["type"].Exists() { // Gemini's, which is no block
		if only := o.first("output", "error", "result"); len(o) == 1 && only.Exists() {
			return only.String()
		}
		return content.Raw
	}
	var m Contents
	if m.readBlocks(content); m.Texts == nil && content.Type == gjson.JSON && content.Raw != "[]" {
		return content.Raw
	}
	return strings.Join(m.Texts, "\n")
}

// AnswerText returns the text of an answer that is one JSON value.
func AnswerText(body string) string {
	o := membersOf(gjson.Parse(body))
	messages := []gjson.Result{o["choices"].Get("0.message"), o["candidates"].Get("0.content"), o["output"].Get("message")}
	if o["output"].IsArray() {
		messages = o["output"].Array()
	}
	var m Contents
	m.readBlocks(o["content"])
	for _, message := range messages {
		m.Texts = append(m.Texts, ReadMessage(message.Raw).Texts...)
	}
	return strings.Join(m.Texts, "")
}

// members are those of an object, without the null ones.
type members map[string]gjson.Result

func membersOf(object gjson.Result) members {
	o := members{}
	if object.IsObject() {
		for key, value := range object.ForEach {
			if value.Type != gjson.Null {
				o[key.Str] = value
			}
		}
	}
	return o
}

func (o members) first(names ...string) gjson.Result {
	for _, name := range names {
		if value, ok := o[name]; ok {
			return value
		}
	}
	return gjson.Result{}
}
