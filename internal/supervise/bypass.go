package supervise

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"

	"agent-sidecar/internal/config"
)

const (
	bypassPoll = time.Second
	// A script may point the agent at a gateway of its own that leads to the sidecar, so a request gets some time to come.
	bypassGrace = 5 * time.Second
)

// warnOfBypass tells the user if there is evidence that the agent goes round the sidecar. It returns once a request has come.
func (s *supervisor) warnOfBypass(ctx context.Context, used func() bool) {
	began := time.Now()
	ticker := time.NewTicker(bypassPoll)
	defer ticker.Stop()
	for pointedHere := began; !used(); {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		var evidence string
		if name := s.redirected(); name == "" {
			pointedHere = time.Now()
		} else if time.Since(pointedHere) > bypassGrace {
			evidence = "the command has set " + name + " again"
		}
		if s.command.AnsweredSince(began) {
			evidence = "a model has answered the agent"
		}
		if evidence != "" && !used() {
			warning := "sidecar: " + evidence + ", and no model request has come; calls that go round the sidecar " +
				"are not recovered, and their steps are not saved (see 'sidecar run --help')"
			if s.command.Terminal { // which may be raw, with its cursor anywhere
				warning = "\r\n" + warning + "\r"
			}
			fmt.Fprintln(s.stderr, warning)
			return
		}
	}
}

// redirected returns a base URL's variable to which a script of the user's has given another value, or "".
func (s *supervisor) redirected() string {
	agent := s.started.Load()
	if agent == nil || s.command.Known != nil {
		return ""
	}
	given, family := s.command.Cmd().Env, agent.family(nil)
	for _, name := range []string{"ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"} {
		if slices.ContainsFunc(family, func(m member) bool {
			value := config.Getenv(m.environ, name)
			return value != "" && hostOf(value) != hostOf(config.Getenv(given, name))
		}) {
			return name
		}
	}
	return ""
}

func hostOf(address string) string {
	if u, err := url.Parse(address); err == nil {
		return u.Host
	}
	return address
}
