package journal

import (
	"path"
	"slices"
	"strings"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/agents"
)

const (
	maxChanges     = 500
	maxChangeBytes = 64 << 10
)

// SetChanges fills in the changes of a generation. more counts those that were
// left off the list already. A transcript may be named after one of the conversations.
func (g *Generation) SetChanges(changes []checkpoint.Change, more int, conversations []string) {
	var gitInternals []Change
	for _, c := range changes {
		switch {
		case c.Type == "dir":
		case isTranscript(c.Path, conversations):
			g.Transcript = true
		case c.Change == "time":
		case strings.Contains("/"+c.Path, "/.git/"):
			gitInternals = append(gitInternals, Change{c.Path, c.Change})
		default:
			g.Changes = append(g.Changes, Change{c.Path, c.Change})
		}
	}
	// They come last, so that a commit does not crowd out the files that it was about.
	g.Changes, g.More = append(g.Changes, gitInternals...), more
	for i, size := 0, 0; i < len(g.Changes); i++ {
		if size += len(g.Changes[i].Path); i == maxChanges || size > maxChangeBytes {
			g.Changes, g.More = g.Changes[:i], more+len(g.Changes)-i
		}
	}
}

// minConversationID keeps a short id from being found in a path by chance.
const minConversationID = 12

// isTranscript reports whether an agent keeps its own record of the conversation at file.
func isTranscript(file string, conversations []string) bool {
	lower := strings.ToLower(file)
	hasWord := func(word string) bool { return strings.Contains(lower, word) }
	hasID := func(id string) bool { return len(id) >= minConversationID && strings.Contains(path.Base(file), id) }
	return strings.HasPrefix(file, checkpoint.ConversationRoot+"/") || agents.IsHistory(file) || slices.ContainsFunc(conversations, hasID) ||
		path.Ext(lower) == ".jsonl" && slices.ContainsFunc([]string{"transcript", "session", "rollout"}, hasWord) ||
		path.Base(lower) == ".aider.chat.history.md"
}

// Conversations returns the ids of the run's conversations, without those of subagents.
func (h *History) Conversations() []string {
	var ids []string
	for _, s := range h.Steps {
		if id, _, _ := strings.Cut(s.Conversation, "/"); !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}
