package agents

import "encoding/json"

// Hook is the payload of a lifecycle hook, in the form that Claude Code and Codex share.
// It leaves out the prompts and tool input that hooks carry, so they are never kept.
type Hook struct {
	Event        string `json:"hook_event_name"`
	Session      string `json:"session_id"`
	Subagent     string `json:"agent_id"`
	Notification string `json:"notification_type"`
	Interrupted  bool   `json:"is_interrupt"`
	// Reason is a string in SessionEnd, and may be anything in other events.
	Reason json.RawMessage `json:"reason"`

	// Codex's notify program gets these instead.
	Type   string `json:"type"`
	Thread string `json:"thread-id"`
}

// State is what a hook says of its agent.
type State string

// The states. Unchanged is that of a hook with no bearing on the workspace.
const (
	Busy      State = "busy"
	Idle      State = "idle"
	Blocked   State = "blocked"
	Done      State = "done"
	Unchanged State = ""
)

// Conversation returns the id that the agent's requests carry too.
func (h Hook) Conversation() string {
	if h.Event == "" {
		return h.Thread
	}
	return h.Session
}

// Valid reports whether the payload was a hook's at all.
func (h Hook) Valid() bool {
	return h.Event != "" || h.State() == Idle || h.Type != "" && h.Thread != ""
}

// InTool reports whether a tool has begun, and has not finished.
func (h Hook) InTool() bool { return h.Event == "PreToolUse" || h.Interrupted }

// State returns what the hook says of its agent.
func (h Hook) State() State {
	switch h.Event {
	case "":
		if h.Type == "agent-turn-complete" {
			return Idle
		}
	case "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure":
		return Busy
	case "PermissionRequest":
		return Blocked
	case "Stop", "StopFailure":
		return Idle
	case "SubagentStop":
		if h.Subagent != "" {
			return Idle
		}
	case "SessionEnd":
		// After /clear or /resume the same process goes on under another session id.
		if reason := string(h.Reason); reason == `"clear"` || reason == `"resume"` {
			return Idle
		}
		return Done
	case "Notification":
		switch h.Notification {
		case "permission_prompt":
			return Blocked
		case "idle_prompt":
			return Idle
		}
	}
	return Unchanged
}
