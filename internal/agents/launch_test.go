package agents

import (
	"errors"
	"fmt"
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
	l, err := New("", argv, Place{Dir: filepath.Join(home, "project"), Env: append(env, "HOME="+home), Terminal: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	return l
}

func (l *Launch) Argv() []string { return l.Cmd().Args }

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
		{"timeout 1.5h env A=b nice -n 5 claude -p fix", Headless, "fix", "timeout 1.5h env A=b nice -n 5 claude -p NOTE --resume ID"},
		{command: "timeout -k 5 1h claude -p fix"},
		{command: "timeout 5 grep claude notes"},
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
		{command: "codex exec review", mode: Driven},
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
	if l, err := New("", script, Place{}); err != nil || l.Mode != Unknown {
		t.Errorf("a script is taken for %v, %v", l, err)
	}
	if l, _ := New("claude", script, Place{}); l.Mode != Driven || strings.Join(l.Argv(), "|") != strings.Join(script, "|") {
		t.Errorf("a script became %q", l.Argv())
	}
	for _, argv := range [][]string{{"./my-claude", "-p", "fix"}, {"env", "-u", "A", "claude", "-p", "fix"}, {"npm", "exec", "--", "@anthropic-ai/claude-code", "-p", "fix"}} {
		if l, _ := New("claude", argv, Place{}); l.Mode != Headless || l.Prompt() != "fix" {
			t.Errorf("%q has the prompt %q", argv, l.Prompt())
		}
	}
	if l, _ := New("claude", []string{"env", "ANTHROPIC_BASE_URL=http://gw", "claude", "-p", "fix"}, Place{}); !l.hidden {
		t.Error("the sidecar's settings would outrank the user's gateway")
	}
	if l, _ := New("claude", []string{"timeout", "-s", "KILL", "5", "./task.sh"}, Place{}); !l.hidden {
		t.Error("a launcher's words are taken for the agent's")
	}
	if _, err := New("cloud", script, Place{}); err == nil || !strings.Contains(err.Error(), "claude, codex") {
		t.Errorf("an unknown name gave %v", err)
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

func TestAGeminiHookEndsTheTaskOnlyIfItStoppedACall(t *testing.T) {
	const call = `{"type":"gemini","toolCalls":[{"status":%q,"resultDisplay":"Agent execution stopped by hook: Enough"}]}` + "\n" + `{"$set":{}}` + "\n"
	stopped, ran := fmt.Sprintf(call, "error"), fmt.Sprintf(call, "success")
	home := t.TempDir()
	path, l := filepath.Join(home, "settings.json"), launchIn(t, home, "gemini -p fix", "GEMINI_CLI_SYSTEM_SETTINGS_PATH="+home+"/settings.json")
	for transcript, want := range map[string]bool{ran + stopped: true, stopped + ran: false, "": false} {
		if err := errors.Join(os.WriteFile(path, []byte(`{"hooks":{"AfterTool":[{}]}}`), 0o600), os.WriteFile(path+"l", []byte(transcript), 0o600)); err != nil {
			t.Fatal(err)
		}
		if l.MeantToEnd(Session{Path: path + "l"}) != want {
			t.Errorf("want %v after %s", want, transcript)
		}
	}
}

func TestOneResultMayBeAskedForInSettings(t *testing.T) {
	home := t.TempDir()
	path := filepath.Join(home, "settings.json")
	if err := os.WriteFile(path, []byte(`{"output":{"format":"json"}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for command, want := range map[string]bool{"gemini -p x": true, "qwen x": true, "qwen -o stream-json x": false, "claude -p x": false} {
		if launchIn(t, home, command, "GEMINI_CLI_SYSTEM_SETTINGS_PATH="+path, "QWEN_HOME="+home).PrintsOneResult() != want {
			t.Errorf("%s: want %v", command, want)
		}
	}
}
