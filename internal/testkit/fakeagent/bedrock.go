package fakeagent

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/protocol/eventstream"
	"github.com/tidwall/gjson"
)

const bedrockModel = "/model/eu.anthropic.claude-opus-5-v1%3A0"

// Invoke returns Bedrock's InvokeModel for Claude, with a model that takes no prefill.
func Invoke() Protocol {
	return Protocol{
		Name: "invoke",
		Path: bedrockModel + "/invoke-with-response-stream",
		Request: func(prompt string) string {
			return `{"anthropic_version":"bedrock-2023-05-31","max_tokens":4096,"messages":[{"role":"user","content":` + quote(prompt) + `}]}`
		},
		Read: func(stream string) (Answer, error) { return readFrames(stream, &invoke{}) },
	}
}

// Converse returns Bedrock's Converse protocol.
func Converse() Protocol {
	return Protocol{
		Name: "converse",
		Path: bedrockModel + "/converse-stream",
		Request: func(prompt string) string {
			return `{"inferenceConfig":{"maxTokens":4096},"messages":[{"role":"user","content":[{"text":` + quote(prompt) + `}]}]}`
		},
		Read: func(stream string) (Answer, error) { return readFrames(stream, &converse{}) },
	}
}

// readFrames feeds a binary event stream to a reader.
func readFrames(stream string, r reader) (a Answer, _ error) {
	for rest := strings.NewReader(stream); rest.Len() > 0; {
		frame, err := eventstream.NewDecoder().Decode(rest, nil)
		if err != nil {
			return a, fmt.Errorf("a broken frame: %w", err)
		}
		last, ev := true, Event{fmt.Sprint(frame.Headers.Get(":event-type")), string(frame.Payload)}
		if exception := frame.Headers.Get(":exception-type"); exception != nil {
			err = &Failure{exception.String() + ": " + gjson.Get(ev.Data, "message").Str}
		} else {
			last, err = r.read(&a, ev)
		}
		if last && rest.Len() > 0 {
			return a, errors.New("a frame follows the ending")
		}
		if last || err != nil {
			return a, err
		}
	}
	if _, ok := r.(*converse); ok && a.Finish != "" {
		return a, nil // only the usage is missing
	}
	return a, ErrShort
}

type invoke struct{ anthropic }

func (r *invoke) read(a *Answer, ev Event) (bool, error) {
	inner, err := base64.StdEncoding.DecodeString(gjson.Get(ev.Data, "bytes").Str)
	name := gjson.GetBytes(inner, "type").Str
	if err != nil || ev.name != "chunk" || name == "" || name == "error" { // SDKs raise only exceptions
		return false, fmt.Errorf("not a chunk of a message: %s %s", ev.name, ev.Data)
	}
	return r.anthropic.read(a, Event{name, string(inner)})
}

type converse struct {
	started bool
	blocks  int
	open    string // the member that the open block's deltas have
	signed  bool
}

func (r *converse) read(a *Answer, ev Event) (bool, error) {
	e, err := ev.json()
	switch {
	case err != nil:
		return false, err
	case ev.name == "keepAlive":
		a.KeepAlives++
	case (ev.name == "messageStart") == r.started:
		return false, errors.New("messageStart must come first, and once: " + ev.Data)
	case ev.name == "messageStart":
		r.started = true
	case (ev.name == "metadata") != (a.Finish != ""):
		return false, errors.New("metadata, and nothing else, must follow messageStop: " + ev.Data)
	case ev.name == "metadata":
		a.InputTokens = e.Get("usage.inputTokens").Int()
		return true, nil
	case ev.name == "messageStop" && r.open == "":
		a.Finish = e.Get("stopReason").Str
	default:
		return false, r.block(a, ev.name, e)
	}
	return false, nil
}

func (r *converse) block(a *Answer, name string, e gjson.Result) error {
	if index := e.Get("contentBlockIndex"); !index.Exists() || int(index.Int()) != r.blocks {
		return fmt.Errorf("block %d is due, and %q is open: %s %s", r.blocks, r.open, name, e.Raw)
	}
	switch kind := e.Get("delta.@keys.0").Str; {
	case name == "contentBlockStart" && r.open == "":
		r.open = "toolUse"
		a.Calls = append(a.Calls, Call{ID: e.Get("start.toolUse.toolUseId").Str, Name: e.Get("start.toolUse.name").Str})
	case name == "contentBlockStop" && r.open != "":
		if r.open == "reasoningContent" && !r.signed {
			return errors.New("a reasoning block has no signature")
		}
		r.blocks, r.open, r.signed = r.blocks+1, "", false
	case kind == "toolUse" && r.open == kind:
		a.Calls[len(a.Calls)-1].Arguments += e.Get("delta.toolUse.input").Str
	case kind == "text" && (r.open == "" || r.open == kind):
		if r.open == "" {
			a.TextBlocks++
		}
		r.open, a.Text = kind, a.Text+e.Get("delta.text").Str
	case kind == "reasoningContent" && (r.open == "" || r.open == kind):
		r.open, r.signed = kind, e.Get("delta.reasoningContent.signature").Exists()
		a.Reasoning += e.Get("delta.reasoningContent.text").Str
	default:
		return fmt.Errorf("%s in a %q block: %s", name, r.open, e.Raw)
	}
	return nil
}
