package run

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"agent-sidecar/internal/agents"
)

const maxIDBytes = 256

type payload struct {
	State        agents.State `json:"state"`
	Conversation string       `json:"conversation"`
	agents.Hook
}

// ParseSaid reads {"state": ...} or the payload of an agent's hook.
// Its errors quote nothing from the input.
func ParseSaid(body io.Reader) (Said, error) {
	content, err := io.ReadAll(body) // a json.Decoder would need three times its size
	if err != nil {
		return Said{}, err
	}
	var p payload
	var mistyped *json.UnmarshalTypeError
	switch err := json.Unmarshal(content, &p); {
	case errors.As(err, &mistyped) && mistyped.Field != "":
		return Said{}, fmt.Errorf("%q must be a %s", strings.TrimPrefix(mistyped.Field, "Hook."), mistyped.Type.Kind())
	case err != nil:
		return Said{}, errors.New(`the body must be a JSON object, such as {"state":"idle"}`)
	}
	if max(len(p.Conversation), len(p.Session), len(p.Subagent), len(p.Thread)) > maxIDBytes {
		return Said{}, fmt.Errorf("an id is over the limit of %d bytes", maxIDBytes)
	}
	switch {
	case p.Event == "" && (p.State == agents.Busy || p.State == agents.Idle || p.State == agents.Blocked || p.State == agents.Done):
		return Said{State: p.State, Session: p.Conversation}, nil
	case p.Valid():
		return Said{State: p.Hook.State(), Session: p.Hook.Conversation(), Subagent: p.Subagent, Hook: true, InTool: p.InTool(), Prompt: p.Event == "UserPromptSubmit"}, nil
	}
	return Said{}, errors.New(`"state" must be "busy", "idle", "blocked" or "done"`)
}
