//go:build linux

package soak_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
)

const (
	plainEventsName = "sse"
	unstreamedName  = "chat without streaming"
	storedName      = "stored responses"
)

// stored is Responses at its defaults, where the sidecar has to remember each answer that it joined.
func stored() fakeagent.Protocol {
	p := fakeagent.Responses()
	unstored := p.Request
	p.Name, p.Request = storedName, func(prompt string) string { return strings.Replace(unstored(prompt), `"store":false,`, "", 1) }
	return p
}

// plainEvents is a GET of numbered events, which is resumed by Last-Event-ID.
func plainEvents() fakeagent.Protocol {
	return fakeagent.Protocol{Name: plainEventsName, Path: "/events", Read: func(stream string) (a fakeagent.Answer, _ error) {
		id := 0
		for event := range strings.SplitAfterSeq(stream, "\n\n") {
			if event == "" || strings.HasPrefix(event, ":") {
				continue
			}
			id++
			var word string
			if _, err := fmt.Sscanf(event, "id: "+strconv.Itoa(id)+"\ndata: %q\n\n", &word); err != nil {
				return a, fmt.Errorf("event %d is due, not %.100q: %w", id, event, err)
			}
			a.Text += word
		}
		return a, nil
	}}
}

// plainStream returns the events of a text that follow the one with the given id, if any.
func plainStream(text, lastID string) string {
	seen, _ := strconv.Atoi(lastID)
	var stream strings.Builder
	for i, word := range strings.SplitAfter(text, " ")[seen:] {
		fmt.Fprintf(&stream, "id: %d\ndata: %q\n\n", seen+i+1, word)
	}
	return stream.String()
}

// unstreamed is Chat Completions with one JSON value for an answer.
func unstreamed() fakeagent.Protocol {
	chat := fakeagent.Chat()
	return fakeagent.Protocol{
		Name: unstreamedName, Path: chat.Path,
		Request: func(prompt string) string {
			return strings.Replace(chat.Request(prompt), `"stream":true`, `"stream":false`, 1)
		},
		Read: func(body string) (fakeagent.Answer, error) {
			if !gjson.Valid(body) {
				return fakeagent.Answer{}, errors.New("the answer is not JSON")
			}
			message := gjson.Get(body, "choices.0.message")
			a := fakeagent.Answer{Text: message.Get("content").Str}
			for _, call := range message.Get("tool_calls.#.function").Array() {
				a.Calls = append(a.Calls, fakeagent.Call{Name: call.Get("name").Str, Arguments: call.Get("arguments").Str})
			}
			return a, nil
		},
	}
}
