package agents

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func gemini() Agent {
	return Agent{
		Name:       "gemini",
		pkg:        "@google/gemini-cli",
		home:       ".gemini",
		findHome:   func(l *Launch) string { return l.under("GEMINI_CLI_HOME", ".gemini") },
		history:    []string{"tmp/", "history/", "projects.json"},
		background: []background{{flag: "is_background"}},
		tools:      tools{remarks: []string{"description"}, stamps: []stamp{newStamp("Process Group PGID: ", `\d+`)}},
		syntax: syntax{
			one: `-m --model -p --prompt -i --prompt-interactive --approval-mode --session-file --session-id --delete-session
				-o --output-format --policy --admin-policy --allowed-mcp-server-names --allowed-tools -e --extensions --include-directories`,
			optional: "-r --resume -w --worktree",
		},
		understand: func(l *Launch) Command {
			switch {
			case l.line.plain().starts("mcp extensions extension skills skill hooks hook gemma models"),
				l.line.has("-l --list-extensions --list-models --list-sessions --delete-session"):
				return Command{Mode: Utility}
			case l.line.has("--acp --experimental-acp"):
				return Command{Mode: Driven}
			}
			c := promptByFlag(l, l.line.has("-p --prompt") || !l.place.Terminal)
			c.Session = uuid.FindString(l.line.value("-r --resume"))
			return c
		},
		formatFlags: "-o --output-format",
		// Its transcript does not tell, so any hook that can stop it is taken to have.
		meantToEnd: func(l *Launch, _ Session) bool {
			return slices.ContainsFunc(geminiSettings(l).names("hooks"), func(event string) bool { return listed("BeforeTool AfterTool BeforeModel AfterModel", event) })
		},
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
func promptByFlag(l *Launch, headless bool) Command {
	c := Command{Mode: headlessIf(headless), prompt: l.line.all("-p --prompt -i --prompt-interactive"), promptFlag: "-i"}
	if len(c.prompt) == 0 {
		c.prompt = l.line.plain()
	}
	if headless {
		c.promptFlag = "-p"
	}
	return c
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
