package agents

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

func opencode() Agent {
	return Agent{
		Name:     "opencode",
		pkg:      "opencode-ai",
		home:     ".local/share/opencode",
		findHome: func(l *Launch) string { return l.under("XDG_DATA_HOME", "opencode") },
		history:  []string{"opencode*.db*", "storage/", "snapshot/", "tool-output/", "log/"},
		marks:    [][2]string{{"opencode.db", "auth.json"}},
		read:     readOpencode,
		syntax: syntax{
			one: `--log-level --port --hostname --mdns-domain -m --model -s --session --prompt --agent --replay-limit --command
				--format --title --attach -p --password -u --username --dir --variant`,
			many: "--cors -f --file",
		},
		understand: func(l *Launch) Command {
			c := Command{Session: l.line.value("-s --session")}
			switch words := l.line.plain(); {
			case l.line.has("--attach"), words.starts(`completion mcp attach debug providers auth agent upgrade uninstall models stats
				export import github session plugin plug db`):
				return Command{Mode: Utility}
			case words.starts("acp serve web pr"):
				return Command{Mode: Driven}
			case words.starts("run"):
				c.Mode, c.prompt = headlessIf(!l.line.has("-i --interactive")), words[1:]
			default:
				c.Mode, c.prompt, c.promptFlag = Interactive, l.line.all("--prompt"), "--prompt"
			}
			return c
		},
		point:       pointOpencode,
		resumeFlags: "-c --continue -s --session --fork",
		resume: func(l *Launch, s Session) {
			l.line.drop("--command")
			l.line.add("--session", s.ID)
			if s.Fork {
				l.line.add("--fork")
			}
		},
		database: &database{
			variable: "OPENCODE_DB", export: []string{"export"}, load: []string{"import"},
			latest: func(ask func(...string) ([]byte, error)) (string, error) {
				out, err := ask("session", "list", "--format", "json", "--max-count", "1")
				return gjson.GetBytes(out, "0.id").Str, err
			},
		},
	}
}

// readOpencode adds to X-Session-Id, which every client's requests are read for.
func readOpencode(h http.Header, r Request) Request {
	if parent := h.Get("X-Parent-Session-Id"); parent != "" && r.Conversation != "" {
		r.Conversation, r.Subagent = parent, r.Conversation
	}
	return r
}

const opencodeInline = "OPENCODE_CONFIG_CONTENT"

func opencodeSettings(l *Launch, inline settings) layers {
	all := layers{inline}
	read := func(dir string) {
		all = append(all, readSettings(filepath.Join(dir, "opencode.jsonc")), readSettings(filepath.Join(dir, "opencode.json")))
	}
	if dir := l.getenv("OPENCODE_CONFIG_DIR"); dir != "" {
		read(l.path(dir))
	}
	if l.getenv("OPENCODE_DISABLE_PROJECT_CONFIG") == "" {
		for _, dir := range upward(cmp.Or(l.path(l.line.value("--dir")), l.place.Dir)) {
			read(filepath.Join(dir, ".opencode"))
			read(dir)
			if exists(filepath.Join(dir, ".git")) {
				break
			}
		}
	}
	all = append(all, readSettings(l.path(l.getenv("OPENCODE_CONFIG"))))
	global := cmp.Or(l.under("XDG_CONFIG_HOME", "opencode"), l.path("~/.config/opencode"))
	read(global)
	return append(all, readSettings(filepath.Join(global, "config.json")))
}

var opencodeVariable = regexp.MustCompile(`\{env:([^}]+)\}`)

// pointOpencode names only the providers that are in use, since naming one turns it on.
func pointOpencode(l *Launch, s Sidecar) error {
	inline, ok := parseSettings(cmp.Or(l.getenv(opencodeInline), "{}"))
	if !ok {
		return errors.New(opencodeInline + " is not a JSON object")
	}
	all := opencodeSettings(l, inline)
	used := map[string]bool{}
	note := func(name, _ gjson.Result) bool {
		used[name.Str] = true
		return true
	}
	for _, layer := range all {
		layer.get("provider").ForEach(note)
	}
	// With no model named, it picks one from the providers in its settings, if there are any.
	// So others may be added only if it has none, or has no choice to make.
	model := cmp.Or(l.line.value("-m --model"), all.get("model").Str)
	if provider, _, named := strings.Cut(model, "/"); named {
		used[provider] = true
	}
	if len(used) == 0 || model != "" {
		readSettings(filepath.Join(l.home(), "auth.json")).get("@this").ForEach(note)
		for _, name := range slices.AppendSeq([]string{"anthropic", "openai", "google"}, maps.Keys(hosted)) {
			if l.getenv(strings.ToUpper(name)+"_API_KEY") != "" || name == "google" && l.getenv("GEMINI_API_KEY")+l.getenv("GOOGLE_GENERATIVE_AI_API_KEY") != "" {
				used[name] = true
			}
		}
	}

	catalogue := readSettings(filepath.Join(cmp.Or(l.under("XDG_CACHE_HOME", "opencode"), l.path("~/.cache/opencode")), "models.json"))
	for _, name := range slices.Sorted(maps.Keys(used)) {
		key := "provider." + gjson.Escape(name)
		server := opencodeVariable.ReplaceAllStringFunc(cmp.Or(all.get(key+".options.baseURL").Str, all.get(key+".api").Str), func(reference string) string {
			return l.getenv(opencodeVariable.FindStringSubmatch(reference)[1])
		})
		api, version := apiOf(name, "/v1")
		if base := l.getenv("ANTHROPIC_BASE_URL"); api == Anthropic && strings.HasSuffix(strings.TrimRight(base, "/"), version) {
			server = cmp.Or(server, base) // written for opencode, which adds no version
		}
		if api == Other {
			server = cmp.Or(server, catalogue.get(gjson.Escape(name)+".api").Str, hosted[name])
		}
		if !strings.HasPrefix(server, "http") {
			server = "" // such as "{env:ANTHROPIC_BASE_URL}/v1" with that variable unset
		}
		if (api != Other || server != "") && !strings.Contains(server, "{") {
			inline = inline.set(key+".options.baseURL", s.withVersion(api, server, version))
		}
	}
	l.setenv(opencodeInline, string(inline))
	return nil
}
