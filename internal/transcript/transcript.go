// Package transcript tells when an agent has written a tool's result to its own record of the conversation.
package transcript

import (
	"bytes"
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/tidwall/gjson"
)

const (
	poll = 2 * time.Millisecond
	// maxGain is how much of what a file has gained is read, from its end.
	maxGain = 16 << 20
	// maxUnmatched bounds the results that were written and never sent, or sent and never written.
	maxUnmatched = 4096
	maxDepth     = 8
)

// resultShapes are the members of an object that name a call and hold its result. The call itself, and what
// hooks and progress reports say of it, have the id too, but in no such pair.
var resultShapes = [][2]string{
	{"tool_use_id", "content"},  // Anthropic, Claude Code
	{"tool_call_id", "content"}, // Chat Completions
	{"call_id", "output"},       // Responses, Codex
	{"id", "response"},          // Gemini, Qwen Code
	{"id", "result"},            // Gemini CLI
	{"toolCallId", "content"},   // pi
	{"toolCallId", "output"},    // the AI SDK
	{"toolUseId", "content"},    // Bedrock
}

// A Tail follows files that grow by a line of JSON for each record. The zero value is ready, and safe for concurrent use.
type Tail struct {
	mu sync.Mutex
	// files is nil until the first call of Follow.
	files map[string]position
	// balance counts, for a call's id, the results written less those awaited. Some servers give every call the same id.
	balance map[string]int
}

// A position is how far a file's whole lines have been read, and its size then.
type position struct{ offset, size int64 }

// Follow names the files. What they hold at the first call is older than any result that will be awaited.
func (t *Tail) Follow(paths []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	files := make(map[string]position, len(paths))
	for _, path := range paths {
		if files[path] = t.files[path]; t.files == nil {
			if info, err := os.Lstat(path); err == nil {
				files[path] = position{info.Size(), info.Size()}
			}
		}
	}
	t.files = files
}

// Await reports whether the files have gained a result for each of these calls before ctx ends.
func (t *Tail) Await(ctx context.Context, calls []string) bool {
	if len(calls) == 0 || slices.Contains(calls, "") {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.balance == nil || len(t.balance) > maxUnmatched {
		t.balance = map[string]int{}
	}
	for _, id := range calls {
		t.count(id, -1)
	}
	// A reset of the balance must not pass for a result.
	for balance := t.balance; ctx.Err() == nil; {
		for path, at := range t.files {
			t.files[path] = t.readOn(path, at)
		}
		if !slices.ContainsFunc(calls, func(id string) bool { return balance[id] < 0 }) {
			return true
		}
		t.mu.Unlock()
		time.Sleep(poll)
		t.mu.Lock()
	}
	return false
}

func (t *Tail) count(id string, n int) {
	if t.balance[id] += n; t.balance[id] == 0 {
		delete(t.balance, id)
	}
}

// readOn counts the results in the lines that a file has gained.
func (t *Tail) readOn(path string, at position) position {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == at.size {
		return at
	}
	if info.Size() < at.size { // written anew, so there is no telling what is new in it
		return position{info.Size(), info.Size()}
	}
	// The agent could put a pipe or a link in its place meanwhile.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return at
	}
	defer file.Close()
	from := max(at.offset, info.Size()-maxGain)
	gained, _ := io.ReadAll(io.NewSectionReader(file, from, info.Size()-from))
	// Half a line is not in a checkpoint's copy, and is read again once it is whole.
	gained = gained[:bytes.LastIndexByte(gained, '\n')+1]
	for line := range bytes.Lines(gained) {
		if line = bytes.TrimPrefix(line, []byte("\ufeff")); gjson.ValidBytes(line) {
			for _, id := range slices.Compact(slices.Sorted(slices.Values(resultsIn(gjson.ParseBytes(line), maxDepth)))) {
				t.count(strings.Clone(id), 1) // a copy, which lets go of the line
			}
		}
	}
	return position{from + int64(len(gained)), info.Size()}
}

// resultsIn returns the ids of the calls whose results a value holds.
func resultsIn(value gjson.Result, depth int) (ids []string) {
	if value.Type != gjson.JSON || depth == 0 {
		return nil
	}
	members := value.Map()
	for _, shape := range resultShapes {
		if id := members[shape[0]].Str; id != "" && members[shape[1]].Type != gjson.Null {
			return []string{strings.TrimPrefix(id, members["name"].Str+"__")} // Gemini CLI puts the tool's name first, but does not send it
		}
	}
	for _, inner := range value.ForEach {
		ids = append(ids, resultsIn(inner, depth-1)...)
	}
	return ids
}
