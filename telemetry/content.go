package telemetry

import (
	"encoding/json"
	"fmt"
	"strings"

	"go.opentelemetry.io/otel/attribute"
)

const contentVariable = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

// wantsContent reads OpenTelemetry's own switch, in its older and its newer form.
func wantsContent() (bool, error) {
	switch value := getenv(contentVariable); strings.ToLower(value) {
	case "true", "span_only", "span_and_event":
		return true, nil
	case "", "false", "no_content", "event_only":
		return false, nil
	default:
		return false, fmt.Errorf("%s is %q; use true or false", contentVariable, value)
	}
}

// KeepsContent reports whether spans are to hold messages, arguments and results.
func (t *Telemetry) KeepsContent() bool { return t.content }

// Content is what was said in a model call or a turn. Whoever makes it masks and bounds it.
type Content struct{ Input, Output []Part }

// A Part is a text, a tool's result if its role is "tool", or with Tool set a call's arguments.
type Part struct{ Role, CallID, Tool, Text string }

// These are the conventions' JSON.
type (
	message struct {
		Role         string        `json:"role"`
		Parts        []messagePart `json:"parts"`
		FinishReason string        `json:"finish_reason,omitempty"`
	}
	messagePart struct {
		Type      string          `json:"type"`
		Content   *string         `json:"content,omitempty"`
		ID        string          `json:"id,omitempty"`
		Name      string          `json:"name,omitempty"`
		Arguments json.RawMessage `json:"arguments,omitempty"`
		Response  *string         `json:"response,omitempty"`
	}
)

func (c Content) attributes(finishReason string) (attrs []attribute.KeyValue) {
	if len(c.Input) > 0 {
		attrs = append(attrs, attribute.String("gen_ai.input.messages", messagesOf(c.Input, "")))
	}
	if len(c.Output) > 0 {
		attrs = append(attrs, attribute.String("gen_ai.output.messages", messagesOf(c.Output, finishReason)))
	}
	return attrs
}

func textOf(parts []Part) (text string) {
	for _, p := range parts {
		text += strings.ToValidUTF8(p.Text, "")
	}
	return text
}

func messagesOf(parts []Part, finishReason string) string {
	var messages []message
	for i, p := range parts {
		part := messagePart{Type: "text", Content: &p.Text}
		if p.Role == "tool" {
			part = messagePart{Type: "tool_call_response", ID: p.CallID, Response: &p.Text}
		} else if p.Tool != "" {
			if part = (messagePart{Type: "tool_call", ID: p.CallID, Name: p.Tool, Arguments: []byte(p.Text)}); !json.Valid(part.Arguments) {
				part.Arguments, _ = json.Marshal(p.Text) // they are free text, or were shortened
			}
		}
		// Viewers show one result a message.
		if i == 0 || p.Role != parts[i-1].Role || p.Role == "tool" {
			messages = append(messages, message{Role: p.Role, FinishReason: finishReason})
		}
		last := &messages[len(messages)-1]
		last.Parts = append(last.Parts, part)
	}
	text, _ := json.Marshal(messages) // it has only strings and valid JSON
	return strings.ToValidUTF8(string(text), "")
}
