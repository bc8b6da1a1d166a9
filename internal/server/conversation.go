package server

import (
	"context"
	"slices"
	"sync"

	"agent-sidecar/internal/handoff"
	"agent-sidecar/proxy"
)

// maxSessions bounds what a long-lived agent's conversations cost. The first is always kept.
const maxSessions = 1000

// sessions holds the conversations that requests have named.
type sessions struct {
	mu   sync.Mutex
	seen handoff.Sessions
}

func (s *sessions) note(r proxy.Request) {
	if r.Side {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen.Asked = true
	for _, id := range []string{r.Conversation, r.Subagent} {
		if id != "" && !slices.Contains(s.seen.IDs, id) {
			s.seen.IDs = append(s.seen.IDs, id)
		}
	}
	if extra := len(s.seen.IDs) - maxSessions; extra > 0 {
		s.seen.IDs = slices.Delete(s.seen.IDs, 1, 1+extra)
	}
}

func (s *sessions) get() handoff.Sessions {
	s.mu.Lock()
	defer s.mu.Unlock()
	return handoff.Sessions{Asked: s.seen.Asked, IDs: slices.Clone(s.seen.IDs)}
}

// Sessions returns what the agent's requests have said of its conversations.
func (s *Server) Sessions() handoff.Sessions { return s.agent.sessions.get() }

// copyTranscripts runs before each read. In a pod only the wrapper can see the agent's home, so it is asked.
func (w *workspace) copyTranscripts(ctx context.Context, own func(handoff.Sessions) error) {
	var err error
	if seen := w.agent.sessions.get(); own != nil {
		err = own(seen)
	} else {
		err = w.options.State.AskWrapper(ctx, seen)
	}
	if err != nil {
		w.log.Warn("the agent's transcript was not copied; this checkpoint may hold an older one", "error", err)
	}
}
