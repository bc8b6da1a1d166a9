package run

import (
	"slices"
	"strings"
)

// maxOpenTurns bounds what conversations that are abandoned in mid-turn cost.
const maxOpenTurns = 1024

// turns numbers a run's turns. One runs from a user's prompt to the answer that calls no tool.
type turns struct {
	Count int `json:"count"`
	// Open has one for each conversation that is in a turn, oldest first.
	Open []openTurn `json:"open,omitempty"`
}

type openTurn struct {
	Number       int    `json:"number"`
	Conversation string `json:"conversation"`
	// Call and Bytes are those of its latest request.
	Call  int   `json:"call,omitempty"`
	Bytes int64 `json:"bytes,omitempty"`
}

func (t *turns) find(conversation string) int {
	return slices.IndexFunc(t.Open, func(o openTurn) bool { return o.Conversation == conversation })
}

// of returns the turn that a conversation is in, and begins one if need be. A subagent's is its parent's.
func (t *turns) of(conversation string) *openTurn {
	conversation, _, _ = strings.Cut(conversation, "/")
	if i := t.find(conversation); i >= 0 {
		return &t.Open[i]
	}
	t.Count++
	t.Open = append(t.Open[max(len(t.Open)+1-maxOpenTurns, 0):], openTurn{Number: t.Count, Conversation: conversation})
	return &t.Open[len(t.Open)-1]
}

// requested begins a turn at a new prompt, even if the user broke off the last one. A request that is sent again begins none.
func (t *turns) requested(r *Request) {
	if i := t.find(r.Conversation); i >= 0 && r.Prompt && !r.Results && t.Open[i].Bytes != r.Bytes {
		t.Open = slices.Delete(t.Open, i, i+1)
	}
	turn := t.of(r.Conversation)
	turn.Call, turn.Bytes = r.Call, r.Bytes
}

// end ignores the answer to any but the latest request, since the next prompt may come before an answer's event.
func (t *turns) end(conversation string, call int) {
	if i := t.find(conversation); i >= 0 && (t.Open[i].Call == call || t.Open[i].Call == 0) {
		t.Open = slices.Delete(t.Open, i, i+1)
	}
}
