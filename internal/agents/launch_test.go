package agents

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// launchIn reads a command whose words have spaces between them, and ~_ for a space of their own.
func launchIn(t *testing.T, home, command string, env ...string) *Launch {
	t.Helper()
	argv := strings.Fields(command)
	for i := range argv {
		argv[i] = strings.ReplaceAll(argv[i], "~_", " ")
	}
	scratch := t.TempDir()
	l, err := New("", argv, Place{
		Dir: filepath.Join(home, "project"), Env: append(env, "HOME="+home), Terminal: true,
		Scratch: func() (string, error) { return scratch, nil },
	})
	if err != nil || l == nil {
		t.Fatalf("%s is not recognised: %v", command, err)
	}
	return l
}

func TestCommandLinesAreUnderstoodAndResumed(t *testing.T) {
	for _, c := range []struct {
		command string
		mode    Mode
		prompt  string
		resumed string
	}{
		{"claude", Interactive, "", "claude --resume ID NOTE"},
		{"claude -p fix~_it --allowedTools Bash Edit", Headless, "fix it", "claude -p NOTE --allowedTools Bash Edit --resume ID"},
		{"claude --model opus --new-flag x -cp -~_fix~_it", Headless, "- fix it", "claude --model opus --new-flag x -p NOTE --resume ID"},
		{"claude --resume old --fork-session --tools=Bash -p -- -x", Headless, "-x", "claude --tools=Bash -p --resume ID -- NOTE"},
		{"npx -y @anthropic-ai/claude-code@2 -p fix --session-id old", Headless, "fix", "npx -y @anthropic-ai/claude-code@2 -p NOTE --resume ID"},
		{"codex -m gpt exec -s read-only fix --json", Headless, "fix", "codex -m gpt exec -s read-only --json resume ID -- NOTE"},
		{"codex e resume --last go~_on -o out", Headless, "go on", "codex e -o out resume ID -- NOTE"},
		{"codex exec - -i a.png b.png", Headless, "", "codex exec resume ID -- NOTE"},
		{"/bin/codex resume old", Interactive, "", "/bin/codex resume ID -- NOTE"},
		{"gemini -r latest --prompt=fix -y", Headless, "fix", "gemini --prompt=NOTE -y --resume ID"},
		{"gemini", Interactive, "", "gemini --resume ID -i NOTE"},
		{"qwen -y fix the build", Headless, "fix the build", "qwen -y NOTE --resume ID"},
		{"opencode run -c -m a/b fix it -f x y", Headless, "fix it", "opencode run -m a/b NOTE -f x y --session ID"},
		{"opencode .", Interactive, "", "opencode . --session ID --prompt NOTE"},
		{"pi -nt -p @notes.md fix", Headless, "fix", "pi -nt -p @notes.md NOTE --session PATH"},
		{command: "claude mcp list"},
		{command: "codex login"},
		{command: "gemini --version"},
		{command: "claude -p --input-format stream-json", mode: Driven},
	} {
		l := launchIn(t, t.TempDir(), c.command)
		if l.Mode != c.mode || l.Prompt() != c.prompt {
			t.Errorf("%s: mode %d and prompt %q", c.command, l.Mode, l.Prompt())
		}
		if c.resumed == "" {
			continue
		}
		l.Resume(Session{ID: "ID", Path: "PATH"})
		if l.SetPrompt("NOTE"); strings.Join(l.Argv(), " ") != c.resumed {
			t.Errorf("%s resumes as %q", c.command, l.Argv())
		}
	}
}

func TestAnAgentIsNamedByItsCommandOrByTheUser(t *testing.T) {
	script := []string{"sh", "-c", "exec claude -p fix"}
	if l, err := New("", script, Place{}); l != nil || err != nil {
		t.Errorf("a script is taken for %v, %v", l, err)
	}
	if l, _ := New("claude", script, Place{}); l.Mode != Driven || strings.Join(l.Argv(), "|") != strings.Join(script, "|") {
		t.Errorf("a script became %q", l.Argv())
	}
	for _, argv := range [][]string{{"./my-claude", "-p", "fix"}, {"env", "A=b", "claude", "-p", "fix"}} {
		if l, _ := New("claude", argv, Place{}); l.Mode != Headless || l.Prompt() != "fix" {
			t.Errorf("%q has the prompt %q", argv, l.Prompt())
		}
	}
	if _, err := New("cloud", script, Place{}); err == nil || !strings.Contains(err.Error(), "claude, codex") {
		t.Errorf("an unknown name gave %v", err)
	}
}

func TestAGatewayInTheSettingsBecomesTheUpstream(t *testing.T) {
	const chatGPT = `{"auth_mode":"chatgpt","tokens":{}}`
	for _, c := range []struct {
		command, file, content string
		env                    []string
		want                   string
	}{
		{"claude", "", "", nil, `"ANTHROPIC_BASE_URL":"<anthropic >"`},
		{"claude", ".claude/settings.json", "\ufeff{\r\n\"env\": {\"ANTHROPIC_BASE_URL\": \"http://gw\"}}\r\n", nil, "<anthropic http://gw>"},
		{"claude", "project/.claude/settings.local.json", `{"env":{"ANTHROPIC_BASE_URL":"http://gw"}}`, nil, "<anthropic http://gw>"},
		{"claude --setting-sources user", "project/.claude/settings.json", `{"env":{"ANTHROPIC_BASE_URL":"http://gw"}}`, nil, "<anthropic >"},
		{"claude", "moved/settings.json", `{"env":{"ANTHROPIC_BASE_URL":"http://gw"}}`, []string{"CLAUDE_CONFIG_DIR=~/moved"}, "<anthropic http://gw>"},
		{`claude --settings {"hooks":{"Stop":["mine"]}}`, "", "", nil, `"Stop":["mine",{"hooks":[{"type":"http","url":"HOOKS"`},
		{"codex", "", "", nil, `openai_base_url="<openai >"`},
		{"codex -c openai_base_url=http://gw/v1", "", "", nil, `gw/v1 -c openai_base_url="<openai http://gw/v1>"`},
		{"codex -p work", ".codex/work.config.toml", "\ufeffmodel_provider='c' # ours\r\nmodel_providers.c.base_url='http://gw'", nil, `model_providers.c.base_url="< http://gw>"`},
		{"codex", ".codex/auth.json", chatGPT, nil, "<openai https://chatgpt.com/backend-api/codex>"},
		{"codex exec", ".codex/auth.json", chatGPT, []string{"CODEX_API_KEY=k"}, "<openai >"},
		{"gemini", "", "", []string{"GEMINI_API_KEY=k"}, "GEMINI_CLI_AUTH_OVERRIDE=gemini-api-key"},
		{"gemini", "project/.env", "\ufeffnot a line\r\nGOOGLE_GEMINI_BASE_URL='http://gw'\r\n", nil, "GOOGLE_GEMINI_BASE_URL=<gemini http://gw>"},
		{"qwen --openai-base-url http://gw", "", "", nil, "--openai-base-url <openai http://gw>"},
		{"qwen", ".qwen/settings.json", `{"security":{"auth":{"selectedType":"openai","baseUrl":"$GW"}}}`, []string{"GW=http://gw"}, "OPENAI_BASE_URL=<openai http://gw>"},
		{"qwen --auth-type openai", "", "", nil, "OPENAI_BASE_URL=<openai https://dashscope"},
		{"opencode", "", "", []string{"ANTHROPIC_API_KEY=k"}, `{"provider":{"anthropic":{"options":{"baseURL":"<anthropic >/v1"}}}}`},
		{"opencode", "project/opencode.json", `{"provider":{"a.b":{"options":{"baseURL":"{env:GW}/v1"}}}}`, []string{"GW=http://gw", "OPENAI_API_KEY=k"},
			`{"provider":{"a.b":{"options":{"baseURL":"< http://gw/v1>"}}}}`},
		{"pi", ".pi/agent/models.json", `{"providers":{"ollama":{"baseUrl":"http://gw/v1","models":[{"id":"m"}]}}}`, nil, `"ollama", {baseUrl: "< http://gw/v1>"}`},
	} {
		home := t.TempDir()
		if path := filepath.Join(home, c.file); c.file != "" {
			if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(c.content), 0o600) != nil {
				t.Fatal("cannot write", path)
			}
		}
		l := launchIn(t, home, c.command, c.env...)
		via := func(api API, server string) string { return "<" + string(api) + " " + server + ">" }
		if err := l.Point(Sidecar{Via: via, Hooks: map[bool]string{true: "HOOKS"}[l.Name() == "claude"], Env: []string{"OPENAI_BASE_URL=usual", "GOOGLE_GEMINI_BASE_URL=usual"}}); err != nil {
			t.Fatal(err)
		}
		got := strings.Join(append(l.Argv(), l.Env()...), " ")
		for _, word := range l.Argv()[1:] {
			content, _ := os.ReadFile(word)
			got += string(content)
		}
		if got = strings.NewReplacer(`\u003c`, "<", `\u003e`, ">").Replace(got); !strings.Contains(got, c.want) {
			t.Errorf("%s with %s lacks %s:\n%s", c.command, c.file, c.want, got)
		}
	}
}

func TestSlugCountsAsJavaScriptDoes(t *testing.T) {
	if got := slug("/a_B/é😀9"); got != "-a-B----9" {
		t.Error(got)
	}
}

// Any command line can be resumed, and the note then reaches the agent once.
func FuzzCommandLine(f *testing.F) {
	for _, words := range []string{"-p fix --allowedTools Bash Edit", "exec resume --last -- -x", "run -c -m a/b fix it", "-cp --prompt=fix -"} {
		for agent := range len(known) {
			f.Add(uint8(agent), words)
		}
	}
	home := f.TempDir()
	f.Fuzz(func(t *testing.T, agent uint8, words string) {
		const note = "the resume note"
		argv := append([]string{known[int(agent)%len(known)].Name}, strings.Split(words, " ")...)
		l, err := New("", argv, Place{Dir: home, Env: []string{"HOME=" + home}})
		if err != nil || l.Mode != Headless && l.Mode != Interactive {
			return
		}
		l.Resume(Session{ID: "ID", Path: "PATH"})
		if l.SetPrompt(note); strings.Count(strings.Join(l.Argv(), "\n"), note) != 1 {
			t.Errorf("%q resumes as %q", argv, l.Argv())
		}
	})
}
