package boundary

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// State is what an agent says of itself.
type State string

// The states.
const (
	Busy    State = "busy"
	Idle    State = "idle"
	Blocked State = "blocked" // waiting for approval
	Done    State = "done"
	// Unchanged is what a hook says that has no bearing on the workspace.
	Unchanged State = ""
)

const maxIDBytes = 256

// Report is one message to POST /_sidecar/agent-state.
type Report struct {
	State State
	// Conversation and Subagent narrow it; the agent's own report without them covers everything.
	Conversation, Subagent string
	// Hook is whether it came as a hook's payload.
	Hook bool
	// InTool is whether that hook says that a tool has begun, and has not finished.
	InTool bool
}

// payload leaves out the prompts and tool input that hooks carry, so they are never kept.
type payload struct {
	State        State  `json:"state"`
	Conversation string `json:"conversation"`

	Event        string `json:"hook_event_name"`
	Session      string `json:"session_id"`
	Agent        string `json:"agent_id"`
	Notification string `json:"notification_type"`
	Interrupted  bool   `json:"is_interrupt"`
	// Reason is a string in SessionEnd, and may be anything in other events.
	Reason json.RawMessage `json:"reason"`

	// Codex's notify program gets these.
	Type   string `json:"type"`
	Thread string `json:"thread-id"`
}

// ParseReport reads {"state": ...} or the payload of a Claude Code or Codex
// hook. Its errors quote nothing from the input.
func ParseReport(body io.Reader) (Report, error) {
	content, err := io.ReadAll(body) // a json.Decoder would need three times its size
	if err != nil {
		return Report{}, err
	}
	var p payload
	var mistyped *json.UnmarshalTypeError
	switch err := json.Unmarshal(content, &p); {
	case errors.As(err, &mistyped) && mistyped.Field != "":
		return Report{}, fmt.Errorf("%q must be a %s", mistyped.Field, mistyped.Type.Kind())
	case err != nil:
		return Report{}, errors.New(`the body must be a JSON object, such as {"state":"idle"}`)
	}
	if max(len(p.Conversation), len(p.Session), len(p.Agent), len(p.Thread)) > maxIDBytes {
		return Report{}, fmt.Errorf("an id is over the limit of %d bytes", maxIDBytes)
	}
	switch {
	case p.Event != "":
		inTool := p.Event == "PreToolUse" || p.Interrupted
		return Report{State: p.hookState(), Conversation: p.Session, Subagent: p.Agent, Hook: true, InTool: inTool}, nil
	case p.State == Busy, p.State == Idle, p.State == Blocked, p.State == Done:
		return Report{State: p.State, Conversation: p.Conversation}, nil
	case p.Type == "agent-turn-complete":
		return Report{State: Idle, Conversation: p.Thread, Hook: true}, nil
	case p.Type != "" && p.Thread != "":
		return Report{Hook: true}, nil
	}
	return Report{}, errors.New(`"state" must be "busy", "idle", "blocked" or "done"`)
}

func (p payload) hookState() State {
	switch p.Event {
	case "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure":
		return Busy
	case "PermissionRequest":
		return Blocked
	case "Stop", "StopFailure":
		return Idle
	case "SubagentStop":
		if p.Agent != "" {
			return Idle
		}
	case "SessionEnd":
		// After /clear or /resume the same process goes on under another session id.
		if reason := string(p.Reason); reason == `"clear"` || reason == `"resume"` {
			return Idle
		}
		return Done
	case "Notification":
		switch p.Notification {
		case "permission_prompt":
			return Blocked
		case "idle_prompt":
			return Idle
		}
	}
	return Unchanged
}
