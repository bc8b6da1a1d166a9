package agents

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

func gemini() Agent {
	return Agent{
		Name:       "gemini",
		pkg:        "@google/gemini-cli",
		home:       ".gemini",
		movedHome:  "GEMINI_CLI_HOME/.gemini",
		history:    []string{"tmp/", "history/", "projects.json"},
		background: []background{{flag: "is_background"}},
		tools:      tools{remarks: []string{"description"}, stamps: []stamp{newStamp("Process Group PGID: ", `\d+`)}},
		delegate:   "invoke_agent",
		syntax: syntax{
			one: `-m --model -p --prompt -i --prompt-interactive --approval-mode --session-file --session-id --delete-session
				-o --output-format --policy --admin-policy --allowed-mcp-server-names --allowed-tools -e --extensions --include-directories`,
			optional: "-r --resume -w --worktree",
		},
		utility: "mcp extensions extension skills skill hooks hook gemma models -l --list-extensions --list-models --list-sessions --delete-session",
		driven:  "--acp --experimental-acp", headless: "-p --prompt", piped: true,
		sessionFlags: "-r --resume",
		format: func(l *Launch) string {
			return cmp.Or(l.line.value("-o --output-format"), geminiSettings(l).get("output.format").Str)
		},
		modelFlags: "-m --model", modelAliases: "default auto pro flash flash-lite",
		findPrompt: func(l *Launch, words line) {
			l.Session = sessionID.FindString(l.Session) // it also takes a number, or "latest"
			promptByFlag(l, words)
		},
		meantToEnd:     geminiStopped,
		point:          pointGemini,
		resumeFlags:    "-r --resume --session-file",
		begin:          beginWithID,
		resume:         resumeByID,
		makesWorktrees: true,
		transcripts: func(l *Launch, workDir string) (string, []string) {
			return filepath.Join(geminiProject(l, workDir), "chats"), []string{"*.jsonl", "*/*.jsonl"}
		},
	}
}

// promptByFlag reads a command line of Gemini CLI, or of Qwen Code, which began as a copy of it.
func promptByFlag(l *Launch, words line) {
	if l.prompt, l.promptFlag = l.line.all("-p --prompt -i --prompt-interactive"), "-i"; len(l.prompt) == 0 {
		l.prompt = words
	}
	if l.Mode == Headless {
		l.promptFlag = "-p"
	}
}

// geminiStopped looks for the error that Gemini CLI gives a call of the model's last answer when a hook stops it.
// A hook on its model calls leaves no record, and so is taken to have.
func geminiStopped(l *Launch, records []string) bool {
	if all := geminiSettings(l); all.get("hooks.BeforeModel.0").Exists() || all.get("hooks.AfterModel.0").Exists() {
		return true
	}
	last := slices.IndexFunc(records, func(record string) bool { return gjson.Get(record, "type").Str == "gemini" })
	return last >= 0 && slices.ContainsFunc(gjson.Get(records[last], "toolCalls").Array(), func(call gjson.Result) bool {
		return call.Get("status").Str == "error" && strings.HasPrefix(call.Get("resultDisplay").Str, "Agent execution stopped by hook")
	})
}

var notInGeminiSlug = regexp.MustCompile(`[^a-z0-9]+`)

// geminiProject returns the directory that is marked as this project's. If there is none, it
// marks the one that Gemini CLI would, so that a transcript can be put there before it starts.
func geminiProject(l *Launch, workDir string) string {
	const marker = ".project_root"
	all := filepath.Join(l.home(), "tmp")
	entries, _ := os.ReadDir(all)
	for _, entry := range entries {
		if owner, _ := os.ReadFile(filepath.Join(all, entry.Name(), marker)); strings.TrimSpace(string(owner)) == workDir {
			return filepath.Join(all, entry.Name())
		}
	}
	name := cmp.Or(strings.Trim(notInGeminiSlug.ReplaceAllString(strings.ToLower(filepath.Base(workDir)), "-"), "-"), "project")
	dir := filepath.Join(all, name)
	_ = os.MkdirAll(all, 0o700) // a failure shows when a transcript is read or written
	for n := 1; os.IsExist(os.Mkdir(dir, 0o700)); n++ {
		dir = filepath.Join(all, name+"-"+strconv.Itoa(n))
	}
	_ = os.WriteFile(filepath.Join(dir, marker), []byte(workDir), 0o600)
	return dir
}
