package run

import (
	"slices"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/proxy"
)

const maxCommands = 64

// A Command was left running by a tool call that has returned.
type Command struct {
	Session string    `json:"session,omitempty"`
	Since   time.Time `json:"since"`
	// CallID began it, and ID is the agent's name for it, once a result has given that.
	CallID string `json:"call_id"`
	ID     string `json:"id"`
	// AskedBy is the last call that asked after it, or stopped it.
	AskedBy string `json:"asked_by"`
}

// commands are the background commands that an agent's traffic has shown, oldest first.
type commands []Command

func (cs *commands) released(session string, calls []proxy.ToolCall) {
	for _, call := range calls {
		starts, asksAfter := agents.BackgroundUse(call.Name, call.Arguments)
		if starts {
			cs.add(Command{Session: session, CallID: call.ID})
		}
		for i, c := range *cs {
			if asksAfter != "" && c.ID == asksAfter && c.Session == session {
				(*cs)[i].AskedBy = call.ID
			}
		}
	}
}

// arrived reads the results of a step that has just finished.
func (cs *commands) arrived(session string, results []proxy.ToolResult) {
	for _, result := range results {
		running := agents.BackgroundRunning(result.Content)
		i := slices.IndexFunc(*cs, func(c Command) bool {
			return c.Session == session && (result.ID != "" && (c.CallID == result.ID || c.AskedBy == result.ID) || running != "" && c.ID == running)
		})
		switch {
		case i < 0 && (running != "" || result.Running):
			cs.add(Command{Session: session, CallID: result.ID, ID: running})
		case i < 0:
		case running != "":
			(*cs)[i].ID = running
		case (*cs)[i].ID != "" && agents.BackgroundEnded((*cs)[i].ID, result.Content), result.Failed && (*cs)[i].CallID == result.ID:
			*cs = slices.Delete(*cs, i, i+1)
		}
	}
}

func (cs *commands) add(c Command) {
	c.Since = time.Now().UTC()
	*cs = append((*cs)[max(len(*cs)+1-maxCommands, 0):], c)
}

// noticed drops the commands whose end a request tells of.
func (cs *commands) noticed(a proxy.Arrival) {
	*cs = slices.DeleteFunc(*cs, func(c Command) bool { return slices.ContainsFunc(agents.BackgroundNotices(c.CallID), a.Mentions) })
}

// event returns one if the commands differ from the state's.
func (cs *commands) event(s *State) []Event {
	if slices.Equal(*cs, s.Background) {
		return nil
	}
	return []Event{{Background: new(append([]Command{}, *cs...))}}
}
