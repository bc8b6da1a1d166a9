package fakeagent

import (
	"errors"
	"strings"

	"github.com/tidwall/gjson"
)

// Gemini returns the streamGenerateContent protocol.
func Gemini() Protocol {
	return Protocol{
		Name: "gemini",
		Path: "/v1beta/models/gemini-3-pro:streamGenerateContent?alt=sse",
		Request: func(prompt string) string {
			return `{"contents":[{"role":"user","parts":[{"text":` + quote(prompt) + `}]}],"generationConfig":{"maxOutputTokens":4096}}`
		},
		Read: readGemini,
	}
}

// readGemini splits a stream as Google's Go SDK does, which knows neither comments nor any field but data.
func readGemini(stream string) (Answer, error) {
	var a Answer
	for stream != "" {
		block, rest, whole := strings.Cut(stream, "\n\n")
		payload, isData := strings.CutPrefix(block, "data: ")
		switch stream = rest; {
		case whole && block == "":
			a.KeepAlives++
			continue
		case !whole || !isData || !gjson.Valid(payload):
			return a, errors.New("not a whole data event with JSON: " + block)
		}
		e := gjson.Parse(payload)
		if failure := e.Get("error"); failure.Exists() {
			if stream != "" || failure.Get("code").Type != gjson.Number {
				return a, errors.New("an error without a code, or not at the end: " + payload)
			}
			return a, &Failure{failure.Get("status").Str + ": " + failure.Get("message").Str}
		}
		if err := a.geminiResponse(e); err != nil {
			return a, err
		}
	}
	if a.Finish == "" {
		return a, ErrShort
	}
	return a, nil
}

func (a *Answer) geminiResponse(e gjson.Result) error {
	if id := e.Get("responseId").Str; a.ID == "" {
		a.ID = id
	} else if id != "" && id != a.ID {
		return errors.New("an event of another answer: " + id)
	}
	if input := e.Get("usageMetadata.promptTokenCount"); input.Exists() {
		a.InputTokens = input.Int()
	}
	candidate := e.Get("candidates.0")
	if candidate.Get("content").Exists() && !candidate.Get("content.parts.0").Exists() {
		return errors.New("content without parts: " + e.Raw)
	}
	for _, part := range candidate.Get("content.parts").Array() {
		text, call := part.Get("text").Str, part.Get("functionCall")
		switch {
		case a.Finish != "" && (text != "" || call.Exists()):
			return errors.New("a candidate goes on after its finish reason")
		case call.Exists() && !part.Get("thoughtSignature").Exists() && len(a.Calls) == 0:
			return errors.New("the first call has no signature, so the next request would be refused")
		case call.Exists():
			a.Calls = append(a.Calls, Call{ID: call.Get("id").Str, Name: call.Get("name").Str, Arguments: call.Get("args").Raw})
		case part.Get("thought").Bool():
			a.Reasoning += text
		case text != "":
			a.Text, a.TextBlocks = a.Text+text, 1
		}
	}
	reason := candidate.Get("finishReason").Str + e.Get("promptFeedback.blockReason").Str
	switch {
	case reason != "" && a.Finish != "":
		return errors.New("a second finish reason")
	case reason == "" && candidate.Get("continuationToken").Exists():
		return errors.New("a checkpoint token, from which the SDK would resume on its own")
	}
	a.Finish += reason
	return nil
}
