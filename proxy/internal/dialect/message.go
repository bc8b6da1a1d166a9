package dialect

import (
	"cmp"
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
	role, kind := o["role"].Str, o["type"].Str
	switch {
	case role == "tool" || role == "function":
		m.Results = []ToolResult{{ID: o["tool_call_id"].Str, Name: o["name"].Str, Content: textOf(o["content"])}}
	case strings.HasSuffix(kind, "_output"):
		m.Results = []ToolResult{{ID: cmp.Or(o["call_id"].Str, o["id"].Str), Content: textOf(o["output"])}}
	case role != "" || kind == "":
		m.User = role == "user" || role == ""
		m.readBlocks(o.first("content", "parts", "refusal"))
	}
	return m
}

func (m *Contents) readBlocks(content gjson.Result) {
	for _, block := range content.Array() {
		o := membersOf(block)
		kind := o["type"].Str
		switch text := o.first("text", "refusal"); {
		case block.Type == gjson.String:
			m.Texts = append(m.Texts, block.Str)
		case kind == "tool_result":
			m.Results = append(m.Results, ToolResult{ID: o["tool_use_id"].Str, Content: textOf(o["content"])})
		case o["toolResult"].Exists():
			r := membersOf(o["toolResult"])
			m.Results = append(m.Results, ToolResult{ID: r["toolUseId"].Str, Content: textOf(r["content"])})
		case o.first("functionResponse", "function_response").Exists():
			r := membersOf(o.first("functionResponse", "function_response"))
			if response := membersOf(r["response"]); len(response) == 1 && response.first("output", "error", "result").Exists() {
				r["response"] = response.first("output", "error", "result")
			}
			m.Results = append(m.Results, ToolResult{ID: r["id"].Str, Name: r["name"].Str, Content: r["response"].String()})
		case o["thought"].Bool():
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
