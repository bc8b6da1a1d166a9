package agents

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"
)

func pi() Agent {
	return Agent{
		Name:       "pi",
		pkg:        "@mariozechner/pi-coding-agent",
		home:       ".pi/agent",
		movedHome:  "PI_CODING_AGENT_DIR",
		history:    []string{"sessions/"},
		marks:      [][2]string{{"sessions", "auth.json"}},
		meantToEnd: piEndedByTool,
		syntax: syntax{
			one: `--mode --provider --model --api-key --system-prompt --append-system-prompt --session --fork --session-dir --models
				--tools -t --thinking --export --extension -e --skill --prompt-template --theme`,
			wholeWords: true,
		},
		utility: "install remove uninstall update list config --export --list-models",
		driven:  "--mode=rpc", headless: "-p --print --mode=json", piped: true, sessionFlags: "--session --fork",
		findPrompt: func(l *Launch, words line) {
			// A word such as @notes.md is an attachment, and each other one a message of its own.
			words = slices.DeleteFunc(words, func(a *arg) bool { return strings.HasPrefix(a.value(), "@") })
			l.prompt = words[:min(1, len(words))]
		},
		point:       pointPi,
		resumeFlags: "-c --continue -r --resume --session --fork",
		begin: func(l *Launch) string {
			id := uuid.NewString()
			if !l.line.has("--no-session") {
				l.line.add("--session", filepath.Join(piSessions(l), time.Now().UTC().Format("2006-01-02T15-04-05-000Z_")+id+".jsonl"))
			}
			return id
		},
		resume:      func(l *Launch, s Session) { l.line.add("--session", s.Path) },
		transcripts: func(l *Launch, _ string) (string, []string) { return piSessions(l), []string{"*.jsonl"} },
	}
}

func piSessions(l *Launch) string {
	if file := l.line.value("--session"); strings.HasSuffix(file, ".jsonl") {
		return filepath.Dir(l.path(file))
	}
	all := userFiles(fromJSON, l.path(".pi/settings.json"), filepath.Join(l.home(), "settings.json"))
	name := "--" + strings.NewReplacer("/", "-", `\`, "-", ":", "-").Replace(strings.TrimPrefix(l.Dir, "/")) + "--"
	return l.path(cmp.Or(l.line.value("--session-dir"), l.getenv("PI_CODING_AGENT_SESSION_DIR"), all.get("sessionDir").Str,
		filepath.Join(l.home(), "sessions", name)))
}

// piEndedByTool reports whether the last message is the result of an extension's tool. Any of those may end the task, and none of pi's own does.
func piEndedByTool(_ *Launch, records []string) bool {
	for _, record := range records {
		if message := gjson.Get(record, "message"); message.Exists() {
			return message.Get("role").Str == "toolResult" && !listed("read bash edit write grep find ls", message.Get("toolName").Str)
		}
	}
	return false
}
