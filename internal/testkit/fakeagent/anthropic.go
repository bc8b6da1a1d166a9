package fakeagent

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// Anthropic returns the Messages protocol, with a model that takes no prefill.
func Anthropic() Protocol {
	return Protocol{
		Name: "anthropic",
		Path: "/v1/messages",
		Request: func(prompt string) string {
			return `{"model":"claude-opus-5","max_tokens":4096,"stream":true,"messages":[{"role":"user","content":` + quote(prompt) + `}]}`
		},
		Read: func(stream string) (Answer, error) { return readAll(stream, &anthropic{}) },
	}
}

type anthropic struct {
	blocks int
	open   string // the type of the open block
	signed bool
}

func (r *anthropic) read(a *Answer, ev Event) (bool, error) {
	if ev.name == "ping" || ev == (Event{}) {
		a.KeepAlives++
		return false, nil
	}
	e, err := ev.json()
	switch {
	case err != nil:
		return false, err
	case e.Get("type").Str != ev.name:
		return false, fmt.Errorf("event %q holds %s", ev.name, ev.Data)
	case ev.name == "error":
		return true, &Failure{e.Get("error.type").Str + ": " + e.Get("error.message").Str}
	case (ev.name == "message_start") != (a.ID == ""):
		return false, errors.New("message_start must come first, and once: " + ev.Data)
	}

	switch ev.name {
	case "message_start":
		a.ID, a.InputTokens = e.Get("message.id").Str, e.Get("message.usage.input_tokens").Int()
	case "content_block_start", "content_block_delta", "content_block_stop":
		return false, r.block(a, ev.name, e)
	case "message_delta":
		if r.open != "" || a.Finish != "" {
			return false, errors.New("message_delta inside a block, or twice")
		}
		a.Finish = e.Get("delta.stop_reason").Str
		if input := e.Get("usage.input_tokens"); input.Exists() {
			a.InputTokens = input.Int()
		}
	case "message_stop":
		if a.Finish == "" {
			return false, errors.New("message_stop without a stop reason")
		}
		return true, nil
	}
	return false, nil
}

func (r *anthropic) block(a *Answer, name string, e gjson.Result) error {
	starts := name == "content_block_start"
	if starts != (r.open == "") || int(e.Get("index").Int()) != r.blocks {
		return fmt.Errorf("block %d is due, and %q is open: %s", r.blocks, r.open, e.Raw)
	}
	switch kind := e.Get("delta.type").Str; {
	case starts:
		block := e.Get("content_block")
		switch r.open, r.signed = block.Get("type").Str, false; r.open {
		case "text":
			a.TextBlocks++
			a.Text += block.Get("text").Str
		case "tool_use":
			a.Calls = append(a.Calls, Call{ID: block.Get("id").Str, Name: block.Get("name").Str})
		}
	case name == "content_block_stop":
		if r.open == "thinking" && !r.signed {
			return errors.New("a thinking block has no signature")
		}
		r.blocks, r.open = r.blocks+1, ""
	case kind == "text_delta" && r.open == "text":
		a.Text += e.Get("delta.text").Str
	case kind == "thinking_delta" && r.open == "thinking":
		a.Reasoning += e.Get("delta.thinking").Str
	case kind == "signature_delta" && r.open == "thinking":
		// The fake model numbers both by request, and a real one rejects a signature from another.
		if r.signed = true; strings.TrimPrefix(e.Get("delta.signature").Str, "sig_") != strings.TrimPrefix(a.ID, "msg_") {
			return errors.New("a thinking block was signed for another request")
		}
	case kind == "input_json_delta" && r.open == "tool_use":
		a.Calls[len(a.Calls)-1].Arguments += e.Get("delta.partial_json").Str
	case !strings.HasSuffix(r.open, "_tool_use"):
		return fmt.Errorf("a %s in a %s block", kind, r.open)
	}
	return nil
}
