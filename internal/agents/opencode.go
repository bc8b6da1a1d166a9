package agents

import (
	"net/http"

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
			organisation: []string{"db", "select 1 from account_state where active_org_id is not null", "--format", "json"},
			variable:     "OPENCODE_DB", file: "opencode.db", export: []string{"export"}, load: []string{"import"},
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
