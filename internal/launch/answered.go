package launch

import (
	"bytes"
	"os"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/agents"
)

// AnsweredSince reports whether the agent's own transcript shows a model's answer after that time.
// It is false where that cannot be known, as when a person may have another session open in the project.
func (c *Command) AnsweredSince(since time.Time) bool {
	conversation := c.Conversation()
	if conversation == nil {
		return false
	}
	conversation.mu.Lock()
	own, before := conversation.record.Main, conversation.looked
	conversation.mu.Unlock()
	return slices.ContainsFunc(c.Known.Transcripts(), func(f agents.Transcript) bool {
		_, existed := before[f.Name]
		isOwn := f.Session == own || own == "" && !existed && c.Is(agents.Headless)
		if !isOwn || f.Info.ModTime().Before(since) {
			return false
		}
		content, _ := os.ReadFile(f.Path)
		return hasAnswer(content, since)
	})
}

func hasAnswer(transcript []byte, since time.Time) bool {
	for line := range bytes.Lines(transcript) {
		f := gjson.GetManyBytes(line, "timestamp", "type", "message.role", "payload.role", "message.model", "message.stopReason")
		byModel := f[1].Str == "assistant" || f[1].Str == "gemini" || f[2].Str == "assistant" || f[3].Str == "assistant"
		// Claude Code and pi write their own errors as answers.
		if byModel && f[0].Time().After(since) && f[4].Str != "<synthetic>" && f[5].Str != "error" {
			return true
		}
	}
	return false
}
