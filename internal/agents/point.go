package agents

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/joho/godotenv"
	"github.com/tidwall/gjson"
	"github.com/tidwall/jsonc"
	"github.com/tidwall/sjson"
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

// Sidecar is what an agent is pointed at.
type Sidecar struct {
	// Via returns the base URL on the sidecar that leads to a server. With no server it is the
	// one that the API's SDKs are given, which leads where the environment did.
	Via func(api API, server string) string
	// Bedrock, which may be nil, is for an agent whose settings add to its environment. Given all of that, it
	// takes on the AWS credentials there, and returns the variables that lead Bedrock's clients through the sidecar.
	// If it gives a command, the agent must sign with the keys that this prints.
	Bedrock func(environ []string) (urls map[string]string, credentialCommand string)
	// Hooks is the URL that takes hooks' payloads, or "" if there is no use for them.
	Hooks string
	// Env has the variables that point the SDKs at it, as NAME=VALUE.
	Env []string
}

// Point sends the agent's model calls through the sidecar, for this start alone.
func (l *Launch) Point(s Sidecar) error {
	// The agent's file needs to see the variables as the user left them, and has the last word.
	before := l.place.Env
	l.place.Env = append([]string{}, before...)
	if err := l.agent.point(l, s); err != nil {
		return err
	}
	user := Launch{place: Place{Env: before}}
	for _, entry := range s.Env {
		if name, value, _ := strings.Cut(entry, "="); l.getenv(name) == user.getenv(name) {
			l.setenv(name, value)
		}
	}
	return nil
}

// settings is a JSON document. The zero value is an empty one.
type settings string

// parseSettings allows what the agents do: comments, trailing commas and a byte order mark.
func parseSettings(text string) (_ settings, ok bool) {
	text = string(jsonc.ToJSON([]byte(strings.TrimPrefix(text, "\ufeff"))))
	if !gjson.Valid(text) || !gjson.Parse(text).IsObject() {
		return "", false
	}
	return settings(text), true
}

// readSettings takes a file that cannot be used for an empty one. The agent will say what is wrong with it.
func readSettings(path string) settings {
	text, _ := os.ReadFile(path)
	s, _ := parseSettings(string(text))
	return s
}

func (s settings) get(path string) gjson.Result { return gjson.Get(string(s), path) }

func (s settings) set(path, value string) settings { return s.setRaw(path, quote(value)) }

func (s settings) setRaw(path, json string) settings {
	edited, _ := sjson.SetRaw(cmp.Or(string(s), "{}"), path, json) // it fails only on an empty path
	return settings(edited)
}

func quote(s string) string { return string(gjson.AppendJSONString(nil, s)) }

// layers are settings, the strongest first.
type layers []settings

func (ls layers) get(path string) gjson.Result {
	for _, s := range ls {
		if value := s.get(path); value.Exists() {
			return value
		}
	}
	return gjson.Result{}
}

// upward returns a directory and those above it, the nearest first.
func upward(dir string) []string {
	dirs := []string{dir}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, filepath.Dir(dir))
	}
	return dirs
}

// dotenv reads the one .env file that Gemini CLI and Qwen Code load: the nearest, or else the home's.
func (l *Launch) dotenv() map[string]string {
	var paths []string
	for _, dir := range upward(l.place.Dir) {
		paths = append(paths, filepath.Join(dir, l.agent.home, ".env"), filepath.Join(dir, ".env"))
	}
	for _, path := range append(paths, filepath.Join(l.home(), ".env"), l.path("~/.env")) {
		if text, err := os.ReadFile(path); err == nil {
			// The agents skip a line that they cannot read, where godotenv would stop.
			variables := map[string]string{}
			for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
				parsed, _ := godotenv.Unmarshal(line)
				for name, value := range parsed {
					variables[name] = value
				}
			}
			return variables
		}
	}
	return nil
}

// withHTTPHooks adds a hook for each event, in the form that Claude Code and Qwen Code share.
func withHTTPHooks(s settings, url, events string) settings {
	if url == "" {
		return s
	}
	for event := range strings.FieldsSeq(events) {
		if !s.get("hooks." + event).IsArray() {
			s = s.setRaw("hooks."+event, "[]")
		}
		s = s.setRaw("hooks."+event+".-1", fmt.Sprintf(`{"hooks":[{"type":"http","url":%s,"timeout":2}]}`, quote(url)))
	}
	return s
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

// hosted are the servers of other providers that opencode and pi have built in, under the same names.
var hosted = map[string]string{
	"cerebras":   "https://api.cerebras.ai/v1",
	"deepseek":   "https://api.deepseek.com",
	"groq":       "https://api.groq.com/openai/v1",
	"openrouter": "https://openrouter.ai/api/v1",
	"xai":        "https://api.x.ai/v1",
}

// withVersion is Via for a client that adds no version itself. A server of the user's has it already.
func (s Sidecar) withVersion(api API, server, version string) string {
	base := s.Via(api, server)
	if server == "" && !strings.HasSuffix(base, version) {
		return base + version
	}
	return base
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
