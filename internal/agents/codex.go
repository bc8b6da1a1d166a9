package agents

import (
	"cmp"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"
)

func codex() Agent {
	return Agent{
		Name:     "codex",
		pkg:      "@openai/codex",
		home:     ".codex",
		findHome: func(l *Launch) string { return l.getenv("CODEX_HOME") },
		history:  []string{"sessions/", "archived_sessions/", "history.jsonl", "session_index.jsonl", "*.sqlite*", "log/"},
		marks:    [][2]string{{"installation_id", "shell_snapshots"}, {"installation_id", "auth.json"}, {"sessions", "shell_snapshots"}, {"config.toml", "auth.json"}},
		read:     readCodex,
		background: []background{
			{idArguments: []string{"session_id"}, status: codexCommandStatus},
			{idArguments: []string{"cell_id"}, status: codexScriptStatus},
		},
		tools: tools{
			remarks: []string{"justification", "explanation", "timeout_ms", "yield_time_ms", "max_output_tokens"},
			stamps:  []stamp{newStamp("Chunk ID: ", `\w+`), newStamp("Wall time: ", `[\d.]+ seconds`), newStamp("duration_seconds", `\\*": ?[\d.]+`)},
			polls: func(tool, arguments string) bool {
				return tool == "write_stdin" && gjson.Get(arguments, "chars").Str == ""
			},
		},
		syntax: syntax{
			one: `-c --config --enable --disable --remote --remote-auth-token-env --env -m --model --local-provider -p --profile
				-s --sandbox -C --cd --add-dir -a --ask-for-approval --thread-source --cyber-access-program --output-schema
				--color -o --output-last-message`,
			many: "-i --image",
		},
		understand: func(l *Launch) Command {
			c, _ := understandCodex(l)
			return c
		},
		point: pointCodex,
		begin: func(l *Launch) string {
			forgetCodexResume(l)
			return ""
		},
		resume: resumeCodex,
		transcripts: func(l *Launch, _ string) (string, []string) {
			return filepath.Join(l.home(), "sessions"), []string{"*/*/*/*.jsonl"}
		},
	}
}

// understandCodex reads "[exec] [resume|fork [SESSION]] [PROMPT]". It also returns the words that ask to resume.
func understandCodex(l *Launch) (c Command, resuming line) {
	words := l.line.plain()
	c.Mode = Interactive
	if words.starts("exec e") {
		c.Mode, words = Headless, words[1:]
	}
	switch {
	case words.starts("review app-server mcp-server"):
		return Command{Mode: Driven}, nil
	case c.Mode == Interactive && words.starts(`agents login logout mcp plugin remote-control completion update doctor sandbox
		debug queue archive delete migrate-rollouts migrate-nfs-db unarchive exec-server features help apply cloud`):
		return Command{Mode: Utility}, nil
	case words.starts("resume fork"):
		n := 1
		if len(words) > 1 && !l.line.has("--last") {
			c.Session, n = words[1].value(), 2
		}
		c.Resumes, resuming, words = true, words[:n], words[n:]
	}
	// A dash stands for standard input, as no prompt does.
	if c.prompt = words.longest(); len(c.prompt) > 0 && c.prompt[0].value() == "-" {
		l.line.remove(c.prompt)
		c.prompt = nil
	}
	return c, resuming
}

func forgetCodexResume(l *Launch) {
	_, resuming := understandCodex(l)
	l.line.remove(resuming)
	l.line.drop("--last --all --include-non-interactive")
}

// resumeCodex puts "resume" after the flags, since it takes only some of them itself.
func resumeCodex(l *Launch, s Session) {
	forgetCodexResume(l)
	l.line.drop("-- -i --image") // the conversation has the images
	l.line.remove(l.prompt)
	l.line = append(l.line, &arg{values: []string{"resume"}}, &arg{values: []string{s.ID}}, &arg{flag: "--"})
	l.line = append(l.line, l.prompt...)
}

func readCodex(h http.Header, r Request) Request {
	session := h.Get("Session-Id")
	r.Conversation = cmp.Or(session, r.Conversation)
	if thread := h.Get("Thread-Id"); thread != "" && thread != session {
		r.Subagent = thread
	}
	if !fromCodex(h) {
		return r
	}
	// The body does not tell, since it lists the tools even when it asks for a title.
	r.Side = r.Side || gjson.Get(h.Get("X-Codex-Turn-Metadata"), "thread_source").Str == "thread_title"
	r.Quirks = Quirks{
		// In a stream it waits out a rate limit and compacts a full context, where a 429
		// or a 400 ends its turn. And it tries a broken stream 6 times, but a 502 30 times.
		PrefersStreamError:     true,
		WaitsWhileOffline:      true,
		NeedsKeepAliveEvents:   true,
		GivesUpOnOverload:      true,
		FallsBackFromWebSocket: true,
		VolatileField:          "client_metadata", // it shuffles the keys
	}
	return r
}

func fromCodex(h http.Header) bool {
	for name := range h {
		if strings.HasPrefix(name, "X-Codex-") {
			return true
		}
	}
	const name = "codex"
	originator := h.Get("Originator")
	return len(originator) >= len(name) && strings.EqualFold(originator[:len(name)], name)
}

// scriptedPoll matches the call by which a script of Codex's asks after a command.
var scriptedPoll = lazily(`\btools\.write_stdin\(\s*\{[^{}]*?\bsession_id[\\"]*\s*:\s*(\d+)`)

// codexHeader returns the rest of the line that has a prefix, among those that Codex puts before a result's output.
func codexHeader(result, prefix string) (rest string, found bool) {
	header, _, hasOutput := strings.Cut(result, "\nOutput:")
	for line := range strings.Lines(header) {
		if rest, found = strings.CutPrefix(line, prefix); found && hasOutput {
			return strings.TrimSpace(rest), true
		}
	}
	return "", false
}

func codexCommandStatus(result string) (running string, ended bool) {
	if !strings.HasPrefix(result, "Script ") {
		running, _ = codexHeader(result, "Process running with session ID ")
		_, ended = codexHeader(result, "Process exited with code ")
		return running, ended
	}
	// A script prints what its tools returned: an object with the command's output, and its id or its exit code.
	_, output, _ := strings.Cut(result, "\nOutput:")
	for line := range strings.Lines(output) {
		if strings.HasPrefix(line, "{") && gjson.Get(output, "output").Exists() {
			if id := gjson.Get(output, "session_id"); id.Type == gjson.Number {
				running = id.Raw
			}
			ended = ended || gjson.Get(output, "exit_code").Type == gjson.Number
		}
		output = output[len(line):]
	}
	return running, ended
}

func codexScriptStatus(result string) (running string, ended bool) {
	first, _, _ := strings.Cut(result, "\n")
	if id, ok := strings.CutPrefix(first, "Script running with cell ID "); ok {
		return id, false
	}
	return "", first == "Script completed" || first == "Script failed" || first == "Script terminated"
}
