package agents

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tidwall/gjson"
)

func qwen() Agent {
	return Agent{
		Name:       "qwen",
		pkg:        "@qwen-code/qwen-code",
		home:       ".qwen",
		findHome:   func(l *Launch) string { return l.getenv("QWEN_HOME") },
		history:    []string{"projects/", "tmp/", "debug/", "todos/"},
		marks:      [][2]string{{"installation_id", "oauth_creds.json"}},
		background: []background{{flag: "is_background"}},
		syntax: syntax{
			one: `--telemetry-target --telemetry-otlp-endpoint --telemetry-otlp-protocol --telemetry-outfile --proxy -m --model
				-p --prompt -i --prompt-interactive --system-prompt --append-system-prompt --sandbox-image --approval-mode --channel
				--mcp-config --openai-logging-dir --openai-api-key --openai-base-url --input-format -o --output-format --json-fd
				--json-file --json-schema --input-file --session-id --max-session-turns --auth-type`,
			optional: "-r --resume",
			many: `--allowed-mcp-server-names --allowed-tools -e --extensions --include-directories --add-dir --core-tools
				--exclude-tools --disabled-slash-commands`,
		},
		understand: func(l *Launch) Command {
			words := l.line.plain()
			switch {
			case words.starts("mcp extensions auth hooks hook channel review"), l.line.has("-l --list-extensions"):
				return Command{Mode: Utility}
			case l.line.has("--acp --experimental-acp"), l.line.value("--input-format") == "stream-json":
				return Command{Mode: Driven}
			}
			c := promptByFlag(l, l.line.has("-p --prompt") || !l.place.Terminal || len(words) > 0 && !l.line.has("-i --prompt-interactive"))
			c.Session = l.line.value("-r --resume")
			return c
		},
		point:       pointQwen,
		resumeFlags: "-c --continue -r --resume",
		begin:       beginWithID,
		resume:      resumeByID,
		transcripts: func(l *Launch) (string, []string) {
			dir := l.path(cmp.Or(l.getenv("QWEN_RUNTIME_DIR"), qwenSettings(l).get("advanced.runtimeOutputDir").Str, l.home()))
			return filepath.Join(dir, "projects", slug(l.place.Dir), "chats"), []string{"*.jsonl"}
		},
	}
}

func qwenSystemFile(l *Launch) string {
	return cmp.Or(l.getenv("QWEN_CODE_SYSTEM_SETTINGS_PATH"), "/etc/qwen-code/settings.json")
}

func qwenSettings(l *Launch) layers {
	return layers{readSettings(qwenSystemFile(l)), readSettings(l.path(".qwen/settings.json")), readSettings(filepath.Join(l.home(), "settings.json"))}
}

// pointQwen follows its order: a model's own base URL, the flag, the environment, and then the setting.
func pointQwen(l *Launch, s Sidecar) error {
	all, dotenv := qwenSettings(l), l.dotenv()
	getenv := func(name string) string { return cmp.Or(l.getenv(name), dotenv[name], all.get("env."+name).Str) }
	apis := map[string]API{"openai": OpenAI, "anthropic": Anthropic, "gemini": Gemini}

	// The system's file is the only one that beats the user's, and that a variable can name.
	system := all[0]
	if providers := all.get("modelProviders"); providers.IsObject() {
		system = system.setRaw("modelProviders", providers.Raw)
		providers.ForEach(func(kind, models gjson.Result) bool {
			for i, model := range models.Array() {
				if server := os.Expand(model.Get("baseUrl").Str, getenv); server != "" && apis[kind.Str] != Other {
					system = system.set(fmt.Sprintf("modelProviders.%s.%d.baseUrl", kind.Str, i), s.Via(apis[kind.Str], server))
				}
			}
			return true
		})
	}

	kind := cmp.Or(l.line.value("--auth-type"), all.get("security.auth.selectedType").Str)
	for _, flag := range l.line.all("--openai-base-url") {
		flag.values = []string{s.Via(cmp.Or(apis[kind], OpenAI), flag.value())}
	}
	for api, variable := range map[API]string{OpenAI: "OPENAI_BASE_URL", Anthropic: "ANTHROPIC_BASE_URL"} {
		server := getenv(variable)
		if server == "" && apis[kind] == api {
			server = os.Expand(all.get("security.auth.baseUrl").Str, getenv)
		}
		if server == "" && apis[kind] == OpenAI && api == OpenAI {
			server = "https://dashscope.aliyuncs.com/compatible-mode/v1" // its default, which is not the SDK's
		}
		if server != "" && l.getenv(variable) == "" {
			l.setenv(variable, s.Via(api, server))
		}
	}

	if system == all[0] {
		return nil
	}
	file, err := l.writeScratch("qwen-settings.json", string(system))
	// It looks for this one beside the other.
	l.setenv("QWEN_CODE_SYSTEM_DEFAULTS_PATH",
		cmp.Or(l.getenv("QWEN_CODE_SYSTEM_DEFAULTS_PATH"), filepath.Join(filepath.Dir(qwenSystemFile(l)), "system-defaults.json")))
	l.setenv("QWEN_CODE_SYSTEM_SETTINGS_PATH", file)
	return err
}
