package fakeagent

import (
	"errors"

	"github.com/tidwall/gjson"
)

// Chat returns the Chat Completions protocol.
func Chat() Protocol {
	return Protocol{
		Name: "chat",
		Path: "/v1/chat/completions",
		Request: func(prompt string) string {
			return `{"model":"gpt-5","max_tokens":4096,"stream":true,"messages":[{"role":"user","content":` + quote(prompt) + `}]}`
		},
		Read: func(stream string) (Answer, error) { return readAll(stream, &chat{}) },
	}
}

type chat struct {
	identity string
	roles    int
	usages   int
}

func (r *chat) read(a *Answer, ev Event) (bool, error) {
	switch {
	case ev == Event{}:
		a.KeepAlives++
		return false, nil
	case ev.name != "":
		return false, errors.New("a named event: " + ev.name)
	case ev.Data == "[DONE]" && (a.Finish == "" || r.roles != 1 || r.usages > 1):
		return false, errors.New("want one role, one finish reason and at most one usage before [DONE]")
	case ev.Data == "[DONE]":
		return true, nil
	}
	e, err := ev.json()
	if err != nil {
		return false, err
	}
	if failure := e.Get("error"); failure.Exists() {
		return true, &Failure{failure.Get("type").Str + ": " + failure.Get("message").Str}
	}

	identity := e.Get("[id,created,model]").Raw
	if r.identity == "" {
		r.identity, a.ID = identity, e.Get("id").Str
	} else if identity != r.identity {
		return false, errors.New("a chunk of another answer: " + identity)
	}
	if usage := e.Get("usage"); usage.IsObject() {
		r.usages++
		a.InputTokens = usage.Get("prompt_tokens").Int()
	}
	if choice := e.Get("choices.0"); choice.Exists() {
		return false, r.choice(a, choice)
	}
	return false, nil
}

func (r *chat) choice(a *Answer, choice gjson.Result) error {
	if a.Finish != "" {
		return errors.New("a choice goes on after its finish reason")
	}
	a.Finish = choice.Get("finish_reason").Str
	delta := choice.Get("delta")
	if delta.Get("role").Exists() {
		r.roles++
	}
	a.Reasoning += delta.Get("reasoning_content").Str
	if a.Text += delta.Get("content").Str; a.Text != "" {
		a.TextBlocks = 1
	}
	for _, call := range delta.Get("tool_calls").Array() {
		index, begins := int(call.Get("index").Int()), call.Get("id").Exists()
		if begins != (index == len(a.Calls)) || index > len(a.Calls) {
			return errors.New("a tool call is out of order, or changes its identity: " + call.Raw)
		}
		if begins {
			a.Calls = append(a.Calls, Call{ID: call.Get("id").Str, Name: call.Get("function.name").Str})
		}
		a.Calls[index].Arguments += call.Get("function.arguments").Str
	}
	return nil
}
