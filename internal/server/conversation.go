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
	s.seen.Requests++
	if r.Subagent != "" {
		s.seen.Subagents = withSession(s.seen.Subagents, r.Subagent)
	} else if r.Conversation != "" {
		s.seen.IDs, s.seen.Last = withSession(s.seen.IDs, r.Conversation), r.Conversation
	}
}

// withSession never changes an element of ids, so a copy of the slice stays valid.
func withSession(ids []string, id string) []string {
	switch {
	case slices.Contains(ids, id):
		return ids
	case len(ids) == maxSessions:
		return slices.Concat(ids[:1], ids[2:], []string{id})
	}
	return append(ids, id)
}

func (s *sessions) get() handoff.Sessions {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen
}

// Checkpoint saves the workspace now. The attempt goes on if ctx ends first.
func (s *Server) Checkpoint(ctx context.Context) error {
	_, err := s.workspace.coordinator.Checkpoint(ctx, false)
	return err
}
