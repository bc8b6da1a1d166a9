package agents

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

func pi() Agent {
	return Agent{
		Name:     "pi",
		pkg:      "@mariozechner/pi-coding-agent",
		home:     ".pi/agent",
		findHome: func(l *Launch) string { return l.getenv("PI_CODING_AGENT_DIR") },
		history:  []string{"sessions/"},
		marks:    [][2]string{{"sessions", "auth.json"}},
		syntax: syntax{
			one: `--mode --provider --model --api-key --system-prompt --append-system-prompt --session --fork --session-dir --models
				--tools -t --thinking --export --extension -e --skill --prompt-template --theme`,
			wholeWords: true,
		},
		understand: func(l *Launch) Command {
			// A word such as @notes.md is an attachment, and each other one a message of its own.
			words := slices.DeleteFunc(l.line.plain(), func(a *arg) bool { return strings.HasPrefix(a.value(), "@") })
			switch {
			case words.starts("install remove uninstall update list config"), l.line.has("--export --list-models"):
				return Command{Mode: Utility}
			case l.line.value("--mode") == "rpc":
				return Command{Mode: Driven}
			}
			return Command{
				Mode:    headlessIf(l.line.has("-p --print") || l.line.value("--mode") == "json" || !l.place.Terminal),
				Session: l.line.value("--session --fork"), prompt: words[:min(1, len(words))],
			}
		},
		point:       pointPi,
		resumeFlags: "-c --continue -r --resume --session --fork",
		begin: func(l *Launch) string {
			id := NewID()
			if !l.line.has("--no-session") {
				l.line.add("--session", filepath.Join(piSessions(l), time.Now().UTC().Format("2006-01-02T15-04-05-000Z_")+id+".jsonl"))
			}
			return id
		},
		resume:      func(l *Launch, s Session) { l.line.add("--session", s.Path) },
		transcripts: func(l *Launch) (string, []string) { return piSessions(l), []string{"*.jsonl"} },
	}
}

func piSessions(l *Launch) string {
	if file := l.line.value("--session"); strings.HasSuffix(file, ".jsonl") {
		return filepath.Dir(l.path(file))
	}
	all := layers{readSettings(l.path(".pi/settings.json")), readSettings(filepath.Join(l.home(), "settings.json"))}
	name := "--" + strings.NewReplacer("/", "-", `\`, "-", ":", "-").Replace(strings.TrimPrefix(l.place.Dir, "/")) + "--"
	return l.path(cmp.Or(l.line.value("--session-dir"), l.getenv("PI_CODING_AGENT_SESSION_DIR"), all.get("sessionDir").Str,
		filepath.Join(l.home(), "sessions", name)))
}

// pointPi loads an extension, since pi reads no base URL from the environment.
func pointPi(l *Launch, s Sidecar) error {
	servers := map[string]string{"anthropic": "", "openai": "", "google": ""}
	logins := readSettings(filepath.Join(l.home(), "auth.json"))
	for name, server := range hosted {
		if l.getenv(strings.ToUpper(name)+"_API_KEY") != "" || logins.get(name).Exists() || l.line.value("--provider") == name {
			servers[name] = server
		}
	}
	readSettings(filepath.Join(l.home(), "models.json")).get("providers").ForEach(func(name, provider gjson.Result) bool {
		server := provider.Get("baseUrl").Str
		// An extension can only give all of a provider's models the same server.
		if slices.ContainsFunc(provider.Get("models.#.baseUrl").Array(), func(own gjson.Result) bool { return own.Str != server }) {
			delete(servers, name.Str)
		} else if server != "" {
			servers[name.Str] = server
		}
		return true
	})

	var code strings.Builder
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		api, version := apiOf(name, "")
		fmt.Fprintf(&code, "  pi.registerProvider(%s, {baseUrl: %s});\n", quote(name), quote(s.withVersion(api, servers[name], version)))
	}
	if s.Hooks != "" {
		fmt.Fprintf(&code, `  pi.on("agent_end", () => { fetch(%s, {method: "POST", body: '{"state":"idle"}'}).catch(() => {}); });`+"\n", quote(s.Hooks))
	}
	file, err := l.writeScratch("agent-sidecar.mjs", "export default function (pi) {\n"+code.String()+"}\n")
	l.line.add("--extension", file)
	return err
}
