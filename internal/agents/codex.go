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
		Name:      "codex",
		pkg:       "@openai/codex",
		home:      ".codex",
		movedHome: "CODEX_HOME",
		history:   []string{"sessions/", "archived_sessions/", "history.jsonl", "session_index.jsonl", "*.sqlite*", "log/"},
		marks:     [][2]string{{"installation_id", "shell_snapshots"}, {"installation_id", "auth.json"}, {"sessions", "shell_snapshots"}, {"config.toml", "auth.json"}},
		read:      readCodex,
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
		utility: `agents login logout mcp plugin remote-control completion update doctor sandbox debug queue
			archive delete migrate-rollouts migrate-nfs-db unarchive exec-server features help apply cloud`,
		driven: "review app-server mcp-server", headless: "exec e", modelFlags: "-m --model",
		findPrompt: findCodexPrompt,
		point:      pointCodex,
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

// codexWords reads "[exec] [resume|fork [SESSION]] [PROMPT]".
func codexWords(l *Launch) (resuming, rest line) {
	if rest = l.line.plain(); l.Mode == Headless {
		rest = rest[1:]
	}
	n := 0
	if rest.starts("resume fork") {
		if n = 1; len(rest) > 1 && !l.line.has("--last") {
			n = 2
		}
	}
	return rest[:n], rest[n:]
}

func findCodexPrompt(l *Launch, _ line) {
	resuming, rest := codexWords(l)
	if l.Resumes = len(resuming) > 0; l.Resumes {
		l.Session = resuming[1:].text()
	} else if rest.starts("review") {
		l.Mode = Driven
		return
	}
	// A dash stands for standard input, as no prompt does.
	if l.prompt = rest.longest(); l.prompt.text() == "-" {
		l.SetPrompt("")
	}
}

func forgetCodexResume(l *Launch) {
	resuming, _ := codexWords(l)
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
