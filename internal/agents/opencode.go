package agents

import (
	"net/http"
)

func opencode() Agent {
	return Agent{
		Name:      "opencode",
		pkg:       "opencode-ai",
		home:      ".local/share/opencode",
		movedHome: "XDG_DATA_HOME/opencode",
		history:   []string{"opencode*.db*", "storage/", "snapshot/", "tool-output/", "log/"},
		marks:     [][2]string{{"opencode.db", "auth.json"}},
		read:      readOpencode,
		delegate:  "task",
		syntax: syntax{
			one: `--log-level --port --hostname --mdns-domain -m --model -s --session --prompt --agent --replay-limit --command
				--format --title --attach -p --password -u --username --dir --variant`,
			many: "--cors -f --file",
		},
		utility: "--attach completion mcp attach debug providers auth agent upgrade uninstall models stats export import github session plugin plug db",
		driven:  "acp serve web pr", sessionFlags: "-s --session",
		findPrompt: func(l *Launch, words line) {
			if !words.starts("run") {
				l.prompt, l.promptFlag = l.line.all("--prompt"), "--prompt"
			} else if l.prompt = words[1:]; !l.line.has("-i --interactive") {
				l.Mode = Headless
			}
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
	}
}

// readOpencode adds to X-Session-Id, which every client's requests are read for.
func readOpencode(h http.Header, r Request) Request {
	if parent := h.Get("X-Parent-Session-Id"); parent != "" && r.Conversation != "" {
		r.Conversation, r.Subagent = parent, r.Conversation
	}
	return r
}
