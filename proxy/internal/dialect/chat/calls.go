package chat

import (
	"bytes"
	"cmp"

	"agent-sidecar/proxy/internal/dialect"
)

// toolCalls puts an answer's calls together from their pieces. Neither the index nor the id
// tells them apart: some servers give every call the index 0, and some every piece a new id.
type toolCalls struct {
	all    []toolCall
	latest map[callKey]int // the place in all
}

type callKey struct{ choice, index int64 }

type toolCall struct {
	dialect.ToolCall
	custom bool // its input is not JSON
	// namesake means that it followed a call of its name and index. Without arguments it was only that one's last piece.
	sameNameAsLast bool
}

// piece is what one chunk has of a call.
type piece struct {
	id, name, arguments string
	custom              bool
}

func (t *toolCalls) add(key callKey, p piece) {
	at, seen := t.latest[key]
	if !seen || t.all[at].endsBefore(p) {
		if t.latest == nil {
			t.latest = map[callKey]int{}
		}
		t.all = append(t.all, toolCall{custom: p.custom, sameNameAsLast: seen && t.all[at].Name == p.name})
		at, t.latest[key] = len(t.all)-1, len(t.all)-1
	}
	call := &t.all[at]
	call.ID, call.Name = cmp.Or(call.ID, p.id), cmp.Or(call.Name, p.name)
	call.Add(p.arguments)
}

// endsBefore reports whether a piece with this call's index begins another call.
func (c *toolCall) endsBefore(p piece) bool {
	if p.name == "" || c.Name == "" || p.id != "" && p.id == c.ID {
		return false
	}
	return c.hasWholeArguments() || p.id != "" && (p.name != c.Name || c.custom)
}

func (c *toolCall) hasWholeArguments() bool {
	return bytes.HasSuffix(bytes.TrimSpace(c.Arguments), []byte("}")) && dialect.Readable(string(c.Arguments))
}

func (t *toolCalls) summarise(s *dialect.Summary) {
	for _, call := range t.all {
		// Where the end of the arguments cannot be seen, only the end of the stream shows it.
		unknown := call.custom || len(call.Arguments) == 0 || len(call.Arguments) == dialect.MaxArguments
		s.UnsureCall, s.HalfCall = s.UnsureCall || unknown, s.HalfCall || !unknown && !call.hasWholeArguments()
		if !call.sameNameAsLast || len(call.Arguments) > 0 {
			s.Calls = append(s.Calls, call.ToolCall)
		}
	}
}
