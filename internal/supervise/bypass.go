package supervise

import (
	"context"
	"fmt"
	"time"
)

const bypassPoll = time.Second

// warnOfBypass tells the user if a model has answered the agent although no request has come. It returns once one has.
func (s *supervisor) warnOfBypass(ctx context.Context, used func() bool) {
	began := time.Now()
	ticker := time.NewTicker(bypassPoll)
	defer ticker.Stop()
	for !used() {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if s.command.AnsweredSince(began) && !used() {
			const warning = "sidecar: a model has answered the agent, and no model request has come; it is going round the sidecar, " +
				"so that no stream is recovered and no step is saved (see 'sidecar run --help')"
			if s.command.Terminal { // which may be raw, with its cursor anywhere
				fmt.Fprint(s.stderr, "\r\n", warning, "\r\n")
			} else {
				fmt.Fprintln(s.stderr, warning)
			}
			return
		}
	}
}
