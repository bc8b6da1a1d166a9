package agents

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"
)

// API is a family of protocols that share a base URL.
type API string

// The APIs, by the names of their default routes.
const (
	Anthropic API = "anthropic"
	OpenAI    API = "openai"
	Gemini    API = "gemini"
	// Other is a provider that no default route stands for.
	Other API = ""
)

// Routes are a sidecar's ways to servers.
type Routes interface {
	// Via returns the base URL on the sidecar that leads to a server, or the server if none can. With no
	// server it is the one that the API's SDKs are given, which leads where the environment did.
	Via(api API, server string) string
	// Fixed reports whether the sidecar's own settings choose the API's server, whichever Via is asked for.
	Fixed(api API) bool
	// Upstream returns the server that a URL on the sidecar leads to, or "" if that is unknown.
	Upstream(url string) string
	// AddHeader has a header sent with all that goes a URL's way. It reports whether it could.
	AddHeader(url, name, value string) bool
	// UseProxy has the sidecar reach its servers through the agent's proxy.
	UseProxy(proxy, noProxy string)
}

// Sidecar is what an agent is pointed at.
type Sidecar struct {
	Routes
	// URL is its own, with no path.
	URL string
	// Shared is set for one that is not the agent's parent, and has its operator's routes.
	Shared bool
	// Bedrock, which may be nil, is for an agent whose settings add to its environment. Given all of that, it
	// takes on the AWS credentials there, and returns the variables that lead Bedrock's clients through the sidecar.
	// If it gives a command, the agent must sign with the keys that this prints.
	Bedrock func(environ Env) (urls map[string]string, credentialCommand string)
	// Hooks is the URL that takes hooks' payloads, or "" if there is no use for them.
	Hooks string
	// Variables point the SDKs at it, and tell the agent of its run.
	Variables Env
	// Say tells the user something.
	Say func(format string, args ...any)
}

// pointer points one start of an agent at a sidecar.
type pointer struct {
	*Launch
	Sidecar
	// cannotOverride is set if nothing that the sidecar sets outranks the workspace's files.
	cannotOverride bool
	// variable reads one as the agent would, and pin sets one above all of its files.
	variable func(name string) choices
	pin      func(name, value string)
	stops    []string
}

// Point sends the agent's model calls through the sidecar, for this start alone. It fails if
// a workspace file would choose where a key goes, or if the agent would not work as it does directly.
func (l *Launch) Point(ctx context.Context, s Sidecar) error {
	// The agent's file needs to see the variables as the user left them, and has the last word.
	user, p := l.Env, &pointer{Launch: l, Sidecar: s, variable: l.variables(nil), pin: l.setenv}
	if l.line.has(l.agent.detaching) || l.line.plain().starts(l.agent.detaching) && !l.line.has("-p --print") {
		p.stop("its background sessions would outlive the sidecar, and lose their server; put the whole command in the background, or in tmux")
	}
	if l.Mode != Unknown {
		if err := l.agent.point(ctx, p); err != nil {
			return err
		}
	}
	if p.stopped() {
		return errors.New(strings.Join(p.stops, "\n"))
	}
	for _, entry := range s.Variables {
		if name, value, _ := strings.Cut(entry, "="); l.getenv(name) == user.Get(name) {
			l.setenv(name, value)
		}
	}
	return nil
}

// stop notes a reason not to start the agent. The user gets them all at once.
func (p *pointer) stop(format string, args ...any) {
	if reason := p.agent.Name + " was not started: " + fmt.Sprintf(format, args...); !slices.Contains(p.stops, reason) {
		p.stops = append(p.stops, reason)
	}
}

func (p *pointer) stopped() bool { return len(p.stops) > 0 }

// proxy returns the agent's, from the first of these variables that is set, and has the sidecar use it too.
func (p *pointer) proxy(names string) string {
	for name := range strings.FieldsSeq(names) {
		proxy := p.directVariable(name)
		if proxy == "" {
			continue
		}
		hosts := slices.Concat(p.variable("NO_PROXY"), p.variable("no_proxy"))
		if !p.TrustWorkspace {
			hosts = hosts.own()
		}
		// For a server of the sidecar's own choice, its own reading of the environment stands.
		if proxy != p.getenv(name) || !p.Fixed(Other) && !strings.EqualFold(name, "ALL_PROXY") {
			p.UseProxy(proxy, hosts.first())
		}
		p.pin("NO_PROXY", NoProxy(hosts.first(), p.URL))
		p.pin("no_proxy", NoProxy(hosts.first(), p.URL))
		return proxy
	}
	return ""
}

// NoProxy adds a URL's host to a value of NO_PROXY.
func NoProxy(hosts, address string) string {
	u, err := url.Parse(address)
	if err != nil || hosts == "*" {
		return hosts
	}
	return strings.TrimPrefix(hosts+","+u.Hostname(), ",")
}

var domainName = regexp.MustCompile(`(?i)[a-z]\.[a-z]`)

// showingUpstream is for an agent that knows a provider by its name anywhere in the base URL. It puts the
// upstream in a path segment that the next one, "..", takes back, so that requests have the route's usual path.
func (p *pointer) showingUpstream(base string) string {
	_, upstream, _ := strings.Cut(p.Upstream(base), "://")
	if !domainName.MatchString(upstream) {
		return base
	}
	return p.URL + "/" + url.PathEscape(upstream) + "/.." + strings.TrimPrefix(base, p.URL)
}

// helper prepares a command of the agent's own that runs no task. It starts outside the workspace, with the user's environment.
func (p *pointer) helper(ctx context.Context, args ...string) (*exec.Cmd, error) {
	program := p.program
	if p.hidden {
		program = []string{p.agent.Name}
	}
	dir, err := p.scratchDir()
	if len(program) > 1 {
		dir = p.Dir // npx and its like find the program from there
	}
	cmd := p.command(ctx, dir, slices.Concat(program, args))
	cmd.WaitDelay = time.Second
	return cmd, err
}

// apiOf returns the API of a provider, by the name that opencode and pi give it,
// and the version that their base URL for it must end in.
func apiOf(provider, anthropicVersion string) (api API, version string) {
	switch provider {
	case "anthropic":
		return Anthropic, anthropicVersion
	case "openai":
		return OpenAI, ""
	case "google":
		return Gemini, "/v1beta"
	}
	return Other, ""
}

// builtInServers are the servers of other providers that opencode and pi have built in, under the same names.
var builtInServers = map[string]string{
	"cerebras":   "https://api.cerebras.ai/v1",
	"deepseek":   "https://api.deepseek.com",
	"groq":       "https://api.groq.com/openai/v1",
	"openrouter": "https://openrouter.ai/api/v1",
	"xai":        "https://api.x.ai/v1",
}

// withVersion is Via for a client that adds no version itself. A server of the user's has it already.
func (p *pointer) withVersion(api API, server, version string) string {
	base := p.Via(api, server)
	if server == "" && !strings.HasSuffix(base, version) {
		return base + version
	}
	return base
}
