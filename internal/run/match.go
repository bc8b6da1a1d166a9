package run

import (
	"slices"

	"agent-sidecar/proxy"
)

// maxSearches bounds how often one request's whole text is searched for the calls of other threads.
const maxSearches = 256

// An arrival is a request, as far as it tells which step it goes on from.
type arrival struct {
	Thread
	side    bool
	results []proxy.ToolResult
	// mentions reports whether the request holds a call's id anywhere.
	mentions func(callID string) bool
}

// finishedBy returns the steps whose next request this is. Conversations with no id
// of their own can look much alike, so of this process's steps it is never more than one.
func (s *State) finishedBy(a arrival) []*Step {
	var exact, byID, byThread, unrecorded *Step
	var inherited []*Step
	searches := 0
	for _, step := range s.Open {
		// Where the server names a conversation, as Warp's does, its first request has no id.
		if !step.Finished.IsZero() || step.IsText || step.Subagent != a.Subagent || step.Session != a.Session && step.Session != "" {
			continue
		}
		sameThread := step.Session == a.Session && step.Opening == a.Opening
		var id string
		if n := len(step.Tools); n > 0 {
			id = step.Tools[n-1].ID
		}
		mentioned := id != "" && slices.ContainsFunc(a.results, func(r proxy.ToolResult) bool { return r.ID == id })
		if id != "" && !mentioned && (sameThread || searches < maxSearches) {
			mentioned, searches = a.mentions(id), searches+1
		}
		switch {
		case mentioned && step.Inherited && (sameThread || a.Session != "" || step.Opening == ""):
			// Its results may have come while the journal could not be read, so a newer step can end with it.
			inherited = append(inherited, step)
		case mentioned && sameThread && exact == nil:
			exact = step
		case mentioned && !sameThread:
			// The history was compacted, or is kept by the provider.
			byID = step
		case a.side || step.Phase == repeated:
		// A history only grows, so a shorter request is a twin's, with the same first message.
		case sameThread && byThread == nil && (a.Session != "" || a.Bytes > step.Bytes):
			byThread = step
		case step.Opening == "" && id == "" && len(a.results) > 0 && unrecorded == nil:
			unrecorded = step
		}
	}
	switch {
	case exact != nil:
		return append(inherited, exact)
	case len(inherited) > 0:
		return inherited
	}
	for _, step := range []*Step{byID, byThread, unrecorded} {
		if step != nil {
			return []*Step{step}
		}
	}
	return nil
}
