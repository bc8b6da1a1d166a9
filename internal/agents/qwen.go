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
		movedHome:  "QWEN_HOME",
		history:    []string{"projects/", "tmp/", "debug/", "todos/"},
		marks:      [][2]string{{"installation_id", "oauth_creds.json"}},
		background: []background{{flag: "is_background"}},
		endingTool: "structured_output",
		delegate:   "agent",
		syntax: syntax{
			one: `--telemetry-target --telemetry-otlp-endpoint --telemetry-otlp-protocol --telemetry-outfile --proxy -m --model
				-p --prompt -i --prompt-interactive --system-prompt --append-system-prompt --sandbox-image --approval-mode --channel
				--mcp-config --openai-logging-dir --openai-api-key --openai-base-url --input-format -o --output-format --json-fd
				--json-file --json-schema --input-file --session-id --max-session-turns --auth-type`,
			optional: "-r --resume",
			many: `--allowed-mcp-server-names --allowed-tools -e --extensions --include-directories --add-dir --core-tools
				--exclude-tools --disabled-slash-commands`,
		},
		utility: "mcp extensions auth hooks hook review -l --list-extensions",
		driven:  "channel --acp --experimental-acp --input-format=stream-json", headless: "-p --prompt", piped: true,
		sessionFlags: "-r --resume", modelFlags: "-m --model",
		format: func(l *Launch) string {
			return cmp.Or(l.line.value("-o --output-format"), qwenSettings(l).get("output.format").Str)
		},
		findPrompt: func(l *Launch, words line) {
			if len(words) > 0 && !l.line.has("-i --prompt-interactive") {
				l.Mode = Headless
			}
			promptByFlag(l, words)
		},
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
