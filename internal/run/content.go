package run

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/secret"
	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

// What --trace-content puts on a span. Each text is masked before it is cut, since what shows a secret to be one may lie past the cut.
const (
	// maxSpanText bounds a text, and maxSpanTexts all those of one attribute, of which there are at most maxSpanParts.
	maxSpanText, maxSpanTexts = 8 << 10, 32 << 10
	maxSpanParts              = 64
)

func (c *Call) keepsContent() bool {
	return c.span != nil && c.run.opts.Traces.KeepsContent()
}

// noteInput keeps the messages that follow the model's last.
func (c *Call) noteInput(prompt proxy.Prompt) {
	if !c.keepsContent() {
		return
	}
	secrets := c.run.opts.Secrets
	secrets.Wait(context.Background())
	var asked string
	for _, raw := range slices.Backward(prompt.Messages) {
		role := gjson.Get(raw, "role").Str
		if role == "assistant" || role == "model" || !gjson.Valid(raw) {
			break
		}
		m := proxy.ReadMessage(secrets.Message(raw))
		if role == "" && !m.User && len(m.Results) == 0 {
			break // a call or the reasoning of the model's, as an item of its own
		}
		var parts []telemetry.Part
		for _, r := range m.Results {
			parts = append(parts, telemetry.Part{Role: "tool", CallID: r.ID, Text: r.Content})
		}
		for _, text := range m.Texts {
			parts = append(parts, telemetry.Part{Role: cmp.Or(role, "user"), Text: text})
		}
		if c.input = append(parts, c.input...); m.User && asked == "" {
			asked = promptIn(m.Texts)
		}
	}
	c.input, c.asked = fit(c.input), strings.Clone(Shorten(asked, maxSpanText))
}

// noteCalls keeps the calls of a step, for the answer's span and for their own.
func (c *Call) noteCalls(step int, calls []proxy.ToolCall) {
	if !c.keepsContent() {
		return
	}
	arguments := make([]string, len(calls))
	for i, call := range calls {
		arguments[i] = strings.Clone(Shorten(c.run.opts.Secrets.Arguments(call.Arguments), maxSpanText))
		c.output = append(c.output, telemetry.Part{Role: "assistant", CallID: call.ID, Tool: call.Name, Text: arguments[i]})
	}
	c.run.with(func(s *State) []Event {
		if in := s.Invocations.ofStep(step); in != nil {
			if in.arguments == nil {
				in.arguments = map[int][]string{}
			}
			in.arguments[step] = arguments
		}
		return nil
	})
}

// showContent gives the call's span what was said. Its invocation shows the first prompt and the last words.
func (c *Call) showContent() {
	if !c.keepsContent() || c.request.Side || c.words == nil {
		return
	}
	c.readPrompt()
	var words []telemetry.Part
	if text := c.words(); text != "" {
		words = fit([]telemetry.Part{{Role: "assistant", Text: c.run.opts.Secrets.Text(text)}})
	}
	c.span.Show(telemetry.Content{Input: c.input, Output: fit(slices.Concat(words, c.output))})
	c.run.with(func(s *State) []Event {
		if in, _ := s.Invocations.asking(c.number); in != nil {
			if c.asked != "" && (in.Content.Input == nil || c.request.Prompted) {
				in.Content.Input = []telemetry.Part{{Role: "user", Text: c.asked}}
			}
			in.Content.Output = words
		}
		return nil
	})
}

// fit keeps the last parts, and shares the room equally among them.
func fit(parts []telemetry.Part) []telemetry.Part {
	parts = slices.Clone(parts[max(len(parts)-maxSpanParts, 0):])
	for i := range parts {
		parts[i].Text = strings.Clone(Shorten(parts[i].Text, min(maxSpanText, maxSpanTexts/len(parts))))
	}
	return parts
}

// resultText returns what a person would read of a result, which is JSON in all protocols but Warp's.
func resultText(content string, secrets *secret.Set) string {
	if !gjson.Valid(content) {
		return Shorten(secrets.Text(content), maxSpanText)
	}
	message := proxy.ReadMessage(secrets.Message(`{"role":"tool","content":` + content + `}`))
	return Shorten(message.Results[0].Content, maxSpanText)
}
