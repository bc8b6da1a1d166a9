package agents

import (
	"cmp"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/tidwall/gjson"
)

// scriptOver begins the result of a script from which Codex called its tools.
const scriptOver = "Script completed"

func codex() Agent {
	return Agent{
		Name:     "codex",
		pkg:      "@openai/codex",
		home:     ".codex",
		findHome: func(l *Launch) string { return l.getenv("CODEX_HOME") },
		history:  []string{"sessions/", "archived_sessions/", "history.jsonl", "session_index.jsonl", "*.sqlite*", "log/"},
		marks:    [][2]string{{"installation_id", "shell_snapshots"}, {"installation_id", "auth.json"}, {"sessions", "shell_snapshots"}, {"config.toml", "auth.json"}},
		read:     readCodex,
		background: []background{{
			runsOn:      []string{"Process running with session ID ", `\"session_id\":`},
			idArguments: []string{"session_id"},
			ended:       []string{"Process exited with code ", `\"exit_code\":`},
		}, {
			runsOn:      []string{"Script running with cell ID "},
			idArguments: []string{"cell_id"},
			ended:       []string{scriptOver, "Script failed", "Script terminated"},
		}},
		tools: tools{
			remarks: []string{"justification", "explanation", "timeout_ms", "yield_time_ms", "max_output_tokens"},
			stamps:  []stamp{newStamp("Chunk ID: ", `\w+`), newStamp("Wall time: ", `[\d.]+ seconds`), newStamp("duration_seconds", `\\*": ?[\d.]+`)},
			polls: func(tool, arguments string) bool {
				return tool == "write_stdin" && gjson.Get(arguments, "chars").Str == ""
			},
		},
		syntax: syntax{
			one: `-c --config --enable --disable --remote --remote-auth-token-env --env -m --model --local-provider -p --profile
				-s --sandbox -C --cd --add-dir -a --ask-for-approval --thread-source --cyber-access-program --output-schema
				--color -o --output-last-message`,
			many: "-i --image",
		},
		understand: func(l *Launch) Command {
			c, _ := understandCodex(l)
			return c
		},
		point: pointCodex,
		begin: func(l *Launch) string {
			forgetCodexResume(l)
			return ""
		},
		resume: resumeCodex,
		transcripts: func(l *Launch) (string, []string) {
			return filepath.Join(l.home(), "sessions"), []string{"*/*/*/*.jsonl"}
		},
	}
}

// understandCodex reads "[exec] [resume|fork [SESSION]] [PROMPT]". It also returns the words that ask to resume.
func understandCodex(l *Launch) (c Command, resuming line) {
	words := l.line.plain()
	c.Mode = Interactive
	if words.starts("exec e") {
		c.Mode, words = Headless, words[1:]
	}
	switch {
	case words.starts("review app-server mcp-server"):
		return Command{Mode: Driven}, nil
	case c.Mode == Interactive && words.starts(`agents login logout mcp plugin remote-control completion update doctor sandbox
		debug queue archive delete migrate-rollouts migrate-nfs-db unarchive exec-server features help apply cloud`):
		return Command{Mode: Utility}, nil
	case words.starts("resume fork"):
		n := 1
		if len(words) > 1 && !l.line.has("--last") {
			c.Session, n = words[1].value(), 2
		}
		c.Resumes, resuming, words = true, words[:n], words[n:]
	}
	// A dash stands for standard input, as no prompt does.
	if c.prompt = words.longest(); len(c.prompt) > 0 && c.prompt[0].value() == "-" {
		l.line.remove(c.prompt)
		c.prompt = nil
	}
	return c, resuming
}

func forgetCodexResume(l *Launch) {
	_, resuming := understandCodex(l)
	l.line.remove(resuming)
	l.line.drop("--last --all --include-non-interactive")
}

// resumeCodex puts "resume" after the flags, since it takes only some of them itself.
func resumeCodex(l *Launch, s Session) {
	forgetCodexResume(l)
	l.line.drop("-- -i --image") // the conversation has the images
	l.line.remove(l.prompt)
	l.line = append(l.line, &arg{values: []string{"resume"}}, &arg{values: []string{s.ID}}, &arg{flag: "--"})
	l.line = append(l.line, l.prompt...)
}

// codexConfig is the part of config.toml that says where model calls go.
type codexConfig struct {
	Provider  string `toml:"model_provider"`
	OpenAI    string `toml:"openai_base_url"`
	Providers map[string]struct {
		BaseURL string `toml:"base_url"`
	} `toml:"model_providers"`
	Notify      []string `toml:"notify"`
	Credentials string   `toml:"cli_auth_credentials_store"`
}

// readCodexConfig lays each source over the last. Codex will say what is wrong with one that cannot be read.
func readCodexConfig(l *Launch) (config codexConfig, servers map[string]string) {
	servers = map[string]string{}
	apply := func(text string) bool {
		config.Providers = nil
		err := toml.Unmarshal([]byte(strings.TrimPrefix(text, "\ufeff")), &config)
		for name, provider := range config.Providers {
			servers[name] = cmp.Or(provider.BaseURL, servers[name])
		}
		return err == nil
	}
	files := []string{"/etc/codex/config.toml"}
	if !l.line.has("--ignore-user-config") {
		files = append(files, filepath.Join(l.home(), "config.toml"))
	}
	if profile := l.line.value("-p --profile"); profile != "" {
		files = append(files, filepath.Join(l.home(), profile+".config.toml"))
	}
	for _, file := range files {
		text, _ := os.ReadFile(file)
		apply(string(text))
	}
	for _, override := range l.line.all("-c --config") {
		if key, value, _ := strings.Cut(override.value(), "="); !apply(override.value()) {
			apply(key + "=" + plainQuote(value)) // what is not TOML is a string
		}
	}
	return config, servers
}

// pointCodex overrides a setting, since Codex reads no base URL from the environment.
func pointCodex(l *Launch, s Sidecar) error {
	config, servers := readCodexConfig(l)
	// Overrides on one side of a subcommand hide those on the other, so ours go with the user's.
	override := func(key, value string) {
		at := 0
		if given := l.line.all("-c --config"); len(given) > 0 {
			at = slices.Index(l.line, given[len(given)-1]) + 1
		}
		l.line = slices.Insert(l.line, at, &arg{flag: "-c", values: []string{key + "=" + value}})
	}
	// Other hooks run only once the user has trusted them.
	if s.Hooks != "" && l.Mode == Interactive && config.Notify == nil {
		override("notify", `["curl","-s","-m","2","--noproxy","*","-o","/dev/null",`+plainQuote(s.Hooks)+`,"--data-raw"]`)
	}

	login := readSettings(filepath.Join(l.home(), "auth.json"))
	keyed := l.Mode != Interactive && l.getenv("CODEX_API_KEY") != ""
	switch provider := cmp.Or(config.Provider, "openai"); {
	case l.line.has("--oss"):
	case provider != "openai":
		if servers[provider] != "" {
			override("model_providers."+provider+".base_url", plainQuote(s.Via(Other, servers[provider])))
		}
	case config.OpenAI == "" && !keyed && login == "" && listed("keyring auto", config.Credentials):
		// The kind of login decides the server, and cannot be seen.
	case !keyed && login.get("tokens").IsObject() && login.get("auth_mode").Str != "apikey":
		override("openai_base_url", plainQuote(s.Via(OpenAI, cmp.Or(config.OpenAI, "https://chatgpt.com/backend-api/codex"))))
		override("features.enable_request_compression", "false") // a continuation edits the request
	default:
		override("openai_base_url", plainQuote(s.Via(OpenAI, config.OpenAI)))
	}
	return nil
}

func readCodex(h http.Header, r Request) Request {
	session := h.Get("Session-Id")
	r.Conversation = cmp.Or(session, r.Conversation)
	if thread := h.Get("Thread-Id"); thread != "" && thread != session {
		r.Subagent = thread
	}
	if !fromCodex(h) {
		return r
	}
	// The body does not tell, since it lists the tools even when it asks for a title.
	r.Side = r.Side || gjson.Get(h.Get("X-Codex-Turn-Metadata"), "thread_source").Str == "thread_title"
	r.Quirks = Quirks{
		// In a stream it waits out a rate limit and compacts a full context, where a 429
		// or a 400 ends its turn. And it tries a broken stream 6 times, but a 502 30 times.
		PrefersStreamError:     true,
		WaitsWhileOffline:      true,
		NeedsKeepAliveEvents:   true,
		GivesUpOnOverload:      true,
		FallsBackFromWebSocket: true,
		VolatileField:          "client_metadata", // it shuffles the keys
	}
	return r
}

func fromCodex(h http.Header) bool {
	for name := range h {
		if strings.HasPrefix(name, "X-Codex-") {
			return true
		}
	}
	const name = "codex"
	originator := h.Get("Originator")
	return len(originator) >= len(name) && strings.EqualFold(originator[:len(name)], name)
}
