package agents

import (
	"cmp"
	"path/filepath"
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
		endingTool: "structured_output",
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
			case words.starts("mcp extensions auth hooks hook review"), l.line.has("-l --list-extensions"):
				return Command{Mode: Utility}
			case words.starts("channel"), l.line.has("--acp --experimental-acp"), l.line.value("--input-format") == "stream-json":
				return Command{Mode: Driven}
			}
			c := promptByFlag(l, l.line.has("-p --prompt") || !l.place.Terminal || len(words) > 0 && !l.line.has("-i --prompt-interactive"))
			c.Session = l.line.value("-r --resume")
			return c
		},
		formatFlags: "-o --output-format",
		point:       pointQwen,
		resumeFlags: "-c --continue -r --resume",
		begin:       beginWithID,
		resume:      resumeByID,
		transcripts: func(l *Launch, workDir string) (string, []string) {
			dir := l.path(cmp.Or(l.getenv("QWEN_RUNTIME_DIR"), qwenSettings(l).get("advanced.runtimeOutputDir").Str, l.home()))
			return filepath.Join(dir, "projects", slug(workDir), "chats"), []string{"*.jsonl"}
		},
	}
}
