package boundary

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"agent-sidecar/internal/agents"
)

// State is what an agent says of itself.
type State = agents.State

// The states.
const (
	Busy      = agents.Busy
	Idle      = agents.Idle
	Blocked   = agents.Blocked // waiting for approval
	Done      = agents.Done
	Unchanged = agents.Unchanged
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

type payload struct {
	State        State  `json:"state"`
	Conversation string `json:"conversation"`
	agents.Hook
}

// ParseReport reads {"state": ...} or the payload of an agent's hook.
// Its errors quote nothing from the input.
func ParseReport(body io.Reader) (Report, error) {
	content, err := io.ReadAll(body) // a json.Decoder would need three times its size
	if err != nil {
		return Report{}, err
	}
	var p payload
	var mistyped *json.UnmarshalTypeError
	switch err := json.Unmarshal(content, &p); {
	case errors.As(err, &mistyped) && mistyped.Field != "":
		return Report{}, fmt.Errorf("%q must be a %s", strings.TrimPrefix(mistyped.Field, "Hook."), mistyped.Type.Kind())
	case err != nil:
		return Report{}, errors.New(`the body must be a JSON object, such as {"state":"idle"}`)
	}
	if max(len(p.Conversation), len(p.Session), len(p.Subagent), len(p.Thread)) > maxIDBytes {
		return Report{}, fmt.Errorf("an id is over the limit of %d bytes", maxIDBytes)
	}
	switch {
	case p.Event == "" && (p.State == Busy || p.State == Idle || p.State == Blocked || p.State == Done):
		return Report{State: p.State, Conversation: p.Conversation}, nil
	case p.Valid():
		return Report{State: p.Hook.State(), Conversation: p.Hook.Conversation(), Subagent: p.Subagent, Hook: true, InTool: p.InTool()}, nil
	}
	return Report{}, errors.New(`"state" must be "busy", "idle", "blocked" or "done"`)
}
