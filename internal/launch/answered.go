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
func (c *Conversation) AnsweredSince(since time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.launch.Transcripts(), func(f agents.Transcript) bool {
		_, existed := c.looked[f.Name]
		isOwn := f.Session == c.record.Main || c.record.Main == "" && !existed && c.launch.Mode == agents.Headless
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
