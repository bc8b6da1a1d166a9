package agents

import "strings"

// Model returns the model that the command names, or "" if it names none or may be using a short name of the agent's own.
func (l *Launch) Model() string {
	model := l.line.value("-m --model")
	switch name, _, _ := strings.Cut(model, "["); l.agent.Name {
	case "claude", "gemini":
		if listed("default best opus sonnet haiku fable mythos opusplan auto pro flash flash-lite", strings.ToLower(name)) {
			return ""
		}
		return name
	case "codex", "qwen":
		return model
	}
	return "" // the others take a pattern, or a name from their settings
}
