package supervise

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/run"
)

// A script may point the agent at a gateway of its own that leads to the sidecar, so a request gets some time to come.
const bypassGrace = 5 * time.Second

// bypassWatch looks for evidence that the agent goes round the sidecar, until a request has come or the user has been told.
type bypassWatch struct {
	// looked is when it last did, and redirected since when a script has had another base URL.
	looked, redirected time.Time
	told               bool
}

func (b *bypassWatch) look(s *supervisor) {
	if b.told || s.outlook.Requests > 0 || time.Since(b.looked) < time.Second {
		return
	}
	b.looked = time.Now()
	var evidence string
	if name := s.redirected(); name == "" {
		b.redirected = time.Time{}
	} else if b.redirected = cmp.Or(b.redirected, b.looked); b.looked.Sub(b.redirected) >= bypassGrace {
		evidence = "the command has set " + name + " again"
	}
	if s.conversation.AnsweredSince(s.agent.began) {
		evidence = "a model has answered the agent"
	}
	// A request may have come during the look.
	if b.told = evidence != "" && s.tell(run.News{}) == nil && s.outlook.Requests == 0; b.told {
		warning := "sidecar: " + evidence + ", and no model request has come; calls that go round the sidecar " +
			"are not recovered, and their steps are not saved (see 'sidecar run --help')"
		if s.command.Terminal { // which may be raw, with its cursor anywhere
			warning = "\r\n" + warning + "\r"
		}
		fmt.Fprintln(os.Stderr, warning)
	}
}

// redirected returns a base URL's variable to which a script of the user's has given another value, or "".
func (s *supervisor) redirected() string {
	if s.command.Mode != agents.Unknown {
		return ""
	}
	for _, m := range s.agent.family(nil) {
		for _, name := range []string{"ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"} {
			if value := m.environ.Get(name); value != "" && hostOf(value) != hostOf(s.command.Env.Get(name)) {
				return name
			}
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
