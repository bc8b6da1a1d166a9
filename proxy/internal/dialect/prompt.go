package dialect

import "github.com/tidwall/gjson"

// A Prompt is a request taken apart. Each part is JSON, exactly as the agent sent it, and shares the body's memory.
type Prompt struct {
	Tools []string
	// System is the member that holds the instructions, or "". Instructions with a role are among the Messages.
	System string
	// Messages are the conversation. An input that is a plain string is its one message.
	Messages []string
	// Settings are the other members, by name.
	Settings map[string]string
	// Partial means that the server holds the conversation's beginning, so that Messages are only the newest.
	Partial bool
}

// SplitPrompt takes a request apart. The protocols name the parts differently, but none uses another's name for something else.
func SplitPrompt(body string) Prompt {
	p := Prompt{Settings: map[string]string{}}
	for key, value := range gjson.Parse(body).ForEach {
		if value.Type == gjson.Null {
			continue
		}
		switch key.Str {
		case "tools", "functions":
			p.Tools = append(p.Tools, rawElements(value)...)
		case "toolConfig", "tool_config": // Converse has its tools here, and Gemini only its choice
			p.Tools = append(p.Tools, rawElements(value.Get("tools"))...)
			p.Settings["tool_choice"] = value.Get("toolChoice").Raw + value.Get("functionCallingConfig").Raw + value.Get("function_calling_config").Raw
		case "system", "instructions", "systemInstruction", "system_instruction":
			p.System = value.Raw
		case "messages", "input", "contents":
			p.Messages = rawElements(value)
		case "previous_response_id", "conversation":
			p.Partial = true
			fallthrough
		default:
			p.Settings[key.Str] = value.Raw
		}
	}
	return p
}

// rawElements takes anything but an array for its own one element.
func rawElements(value gjson.Result) (raw []string) {
	if value.Exists() && !value.IsArray() {
		return []string{value.Raw}
	}
	for _, element := range value.ForEach {
		raw = append(raw, element.Raw)
	}
	return raw
}
