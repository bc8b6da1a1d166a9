package agents

import (
	"cmp"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"
)

func claude() Agent {
	return Agent{
		Name:          "claude",
		pkg:           "@anthropic-ai/claude-code",
		home:          ".claude",
		movedHome:     "CLAUDE_CONFIG_DIR",
		history:       []string{"projects/", "history.jsonl", "file-history/", "paste-cache/", "debug/", "backups/"},
		marks:         [][2]string{{".claude.json", "projects"}, {".claude.json", ".credentials.json"}, {"projects", "shell-snapshots"}},
		subagentTools: []string{"Task", "Agent"},
		endingTool:    "StructuredOutput",
		read:          readClaude,
		background: []background{{
			flag:        "run_in_background",
			idArguments: []string{"task_id", "shell_id", "bash_id"},
			status:      claudeStatus,
			notice:      "<tool-use-id>%s</tool-use-id>",
		}},
		tools: tools{
			remarks: []string{"description", "timeout"},
			polls:   func(tool, _ string) bool { return tool == "TaskOutput" || tool == "BashOutput" },
		},
		syntax: syntax{
			one: `--agent --agents --append-system-prompt --append-system-prompt-file --autocompact --debug-file --effort
				--environment --fallback-model --input-format --json-schema --max-budget-usd --max-thinking-tokens --max-turns
				--model -n --name --output-format --permission-mode --permission-prompts --permission-prompt-tool --plugin-dir
				--plugin-url --session-id --setting-sources --settings --system-prompt --system-prompt-file --system-prompt-snapshot`,
			optional: "-d --debug --from-pr --prompt-suggestions --remote-control -r --resume -w --worktree",
			many:     "--add-dir --allowedTools --allowed-tools --betas --disallowedTools --disallowed-tools --file --mcp-config --tools",
		},
		utility: `accept-program attach auth auto-mode config doctor gateway import install logs mcp
			plugin plugins purge rm setup-token stop kill ultrareview update upgrade`,
		driven: "--input-format=stream-json", headless: "-p --print", piped: true,
		sessionFlags: "-r --resume",
		format:       func(l *Launch) string { return l.line.value("--output-format") },
		modelFlags:   "--model", modelAliases: "default best opus sonnet haiku fable mythos opusplan",
		findPrompt:     func(l *Launch, words line) { l.prompt = words.longest() },
		meantToEnd:     claudeStopped,
		point:          pointClaude,
		resumeFlags:    "-c --continue -r --resume --from-pr --fork-session",
		resume:         resumeByID,
		detaching:      "--bg --background --tmux agents respawn",
		makesWorktrees: true,
		transcripts:    claudeTranscripts,
	}
}

func claudeTranscripts(l *Launch, workDir string) (string, []string) {
	// A longer name is cut, and ends in a hash. Claude Code finds it by its start.
	const longest = 200
	projects, name := filepath.Join(l.home(), "projects"), slug(workDir)
	if len(name) > longest {
		name = name[:longest] + "-0"
		entries, _ := os.ReadDir(projects)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), name[:longest+1]) {
				name = entry.Name()
			}
		}
	}
	// Beside a session's file is a directory with its subagents' transcripts and long tool results.
	return filepath.Join(projects, name), []string{"*.jsonl", "*/*/*"}
}

// claudeStopped looks at the records after the model's last.
func claudeStopped(_ *Launch, records []string) bool {
	for _, record := range records {
		stopped := listed("hook_stopped_continuation hook_deferred_tool", gjson.Get(record, "attachment.type").Str)
		if stopped || gjson.Get(record, "type").Str == "assistant" {
			return stopped
		}
	}
	return false
}

func readClaude(h http.Header, r Request) Request {
	if session := h.Get("X-Claude-Code-Session-Id"); session != "" {
		r.Conversation = session
		// After an error in a stream it tries without streaming, which it never does after a 502.
		r.PrefersStreamError, r.RetriesErrorsLonger = true, true
	}
	r.Subagent = cmp.Or(h.Get("X-Claude-Code-Agent-Id"), r.Subagent)
	r.Side = r.Side || h.Get("X-Claude-Code-Request-Class") == "auxiliary"
	return r
}

var (
	claudeRunning = lazily(`^Command (?:running in background with ID: |was manually backgrounded by user with ID: |.*moved to the background (?:\(ID|with ID): )([\w-]+)`)
	claudeEnded   = lazily(`^(?:(?:\{"message":")?Successfully stopped |(?:<\w+>[^<]*</\w+>\s*)*<status>(?:completed|failed|killed)<)`)
)

// claudeStatus looks at the starts of lines, since Claude Code puts what the command has printed so far before its own words.
func claudeStatus(result string) (running string, ended bool) {
	for line := range strings.Lines(result) {
		if strings.HasPrefix(line, "Command ") {
			if m := claudeRunning().FindStringSubmatch(line); m != nil {
				running = m[1]
			}
		}
	}
	return running, claudeEnded().MatchString(result)
}
