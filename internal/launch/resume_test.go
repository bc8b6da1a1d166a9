package launch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
)

const (
	ours   = "11111111-2222-4333-8444-555555555555"
	theirs = "99999999-2222-4333-8444-555555555555"
	said   = `{"sessionId":"` + ours + `","cwd":"/w"}` + "\n"
)

// machine has a home, and the directory that a restore would bring to the next.
type machine struct {
	t                *testing.T
	home, saved, dir string
	screen           string
}

func newMachine(t *testing.T) *machine {
	return &machine{t: t, home: t.TempDir(), saved: t.TempDir(), dir: "/w"}
}

func (m *machine) try(origin Origin, input string, argv ...string) (*Conversation, string, error) {
	l, err := agents.New("", argv, agents.Place{Dir: m.dir, Env: []string{"HOME=" + m.home}, Terminal: true})
	if err != nil {
		m.t.Fatal(err)
	}
	say := func(format string, args ...any) { m.screen += fmt.Sprintf(format, args...) }
	c := NewConversation(l)
	l.Input = input
	err = c.Open(m.t.Context(), m.saved, Start{Origin: origin, Note: "NOTE"}, say)
	return c, strings.Join(l.Cmd().Args, " ") + "<" + l.Input, err
}

// start returns the command line, with its standard input after a "<".
func (m *machine) start(origin Origin, argv ...string) (*Conversation, string) {
	m.t.Helper()
	c, line, err := m.try(origin, "", argv...)
	if err != nil {
		m.t.Fatal(err)
	}
	return c, line
}

func (m *machine) transcript(id string) string {
	return filepath.Join(m.home, ".claude/projects", strings.ReplaceAll(m.dir, "/", "-"), id+".jsonl")
}

func (m *machine) write(path, content string) {
	if err := replaceFile(path, []byte(content)); err != nil {
		m.t.Fatal(err)
	}
}

// work has Claude Code ask once, beside another session of the same project.
func (m *machine) work(c *Conversation) {
	m.write(m.transcript(ours), said+`{"half a rec`)
	m.write(m.transcript(theirs), "not the run's\n")
	if err := c.Save(handoff.Sessions{Requests: 1, IDs: []string{ours}, Last: ours}); err != nil {
		m.t.Fatal(err)
	}
}

func worked(t *testing.T, argv ...string) *machine {
	m := newMachine(t)
	c, _ := m.start(Fresh, argv...)
	m.work(c)
	return m
}

func want(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text, not := strings.CutPrefix(part, "!"); strings.Contains(got, text) == not {
			t.Errorf("want %q in %q", part, got)
		}
	}
}

func read(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

func TestAResumeOnAnotherMachine(t *testing.T) {
	for name, c := range map[string]struct{ first, next, want []string }{
		"the same command":    {[]string{"-p", "TASK"}, []string{"-p", "TASK"}, []string{"--resume " + ours, "NOTE", "finish it", "!TASK"}},
		"a new prompt":        {[]string{"-p", "TASK"}, []string{"-p", "/more"}, []string{"-p /more\n\nNOTE --resume " + ours}},
		"the user's own flag": {[]string{"-p", "TASK"}, []string{"-c", "-p", "Go on."}, []string{"Go on.\n\nNOTE --resume " + ours, "!-c "}},
		"another session":     {[]string{"-p", "TASK"}, []string{"-r", "other", "-p", "x"}, []string{"-r other -p x\n\nNOTE", "!" + ours}},
		"a session that the first command copied": {
			[]string{"-r", "old", "--fork-session", "-p", "x"}, []string{"-r", "old", "--fork-session", "-p", "x"}, []string{"--resume " + ours, "!old", "!fork"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := worked(t, append([]string{"claude"}, c.first...)...)
			m.home = t.TempDir()
			_, line := m.start(Restored, append([]string{"claude"}, c.next...)...)
			want(t, line, c.want...)
			if read(m.transcript(ours)) != said || read(m.transcript(theirs)) != "" {
				t.Errorf("the transcripts are %q and %q", read(m.transcript(ours)), read(m.transcript(theirs)))
			}
		})
	}
}

func TestANewPromptIsGivenUntilItHasBeenHeard(t *testing.T) {
	m := worked(t, "claude", "-p", "TASK")
	for range 2 {
		m.home = t.TempDir()
		_, line := m.start(Restored, "claude", "-p", "MORE")
		want(t, line, "MORE", "--resume")
	}
}

func TestAPromptOnStandardInputStaysThere(t *testing.T) {
	m := newMachine(t)
	c, line, _ := m.try(Fresh, "TASK", "claude", "-p")
	want(t, line, "claude -p<TASK")
	m.work(c)
	m.home = t.TempDir()
	_, line, _ = m.try(Restored, "TASK", "claude", "-p")
	want(t, line, "--resume "+ours+"<NOTE", "!TASK")
}

func TestANewerTranscriptIsNeverOverwritten(t *testing.T) {
	for _, origin := range []Origin{Restored, Forked, Restarted} {
		m := worked(t, "claude", "-p", "TASK")
		m.write(m.transcript(ours), said+"later\n")
		c, line := m.start(origin, "claude", "-p", "TASK")
		id := c.record.Main
		want(t, line, "--resume "+id)
		if read(m.transcript(ours)) != said+"later\n" || (id == ours) != (origin == Restarted) {
			t.Errorf("origin %d resumes %s, and the old transcript is %q", origin, id, read(m.transcript(ours)))
		}
		if copied := read(m.transcript(id)); id != ours && copied != strings.ReplaceAll(said, ours, id) {
			t.Errorf("the copy is %q", copied)
		}
	}
}

func TestAConversationFollowsItsWorkspace(t *testing.T) {
	m := worked(t, "claude", "-p", "TASK")
	m.dir = "/elsewhere"
	c, line := m.start(Restored, "claude", "-p", "TASK")
	want(t, line, `moved from "/w" to "/elsewhere"`)
	want(t, read(m.transcript(c.record.Main)), `"cwd":"/elsewhere"`)
}

func TestWithNoConversationTheTaskStartsAgain(t *testing.T) {
	for _, next := range [][]string{{"claude", "-p", "TASK"}, {"claude", "--continue", "-p", "Go on."}, {"codex", "exec", "resume", "--last", "Go on."}} {
		m := newMachine(t)
		m.start(Fresh, "claude", "-p", "TASK")
		_, line := m.start(Restored, next...)
		want(t, line, " TASK\n\n", "NOTE", "!--continue", "!resume")
		want(t, m.screen, "the task starts again")
	}
}

func TestABareCarryOnIsRefused(t *testing.T) {
	m := newMachine(t)
	if _, _, err := m.try(Restored, "", "claude", "--continue", "-p", "Go on."); !errors.Is(err, ErrNoConversation) {
		t.Errorf("got %v", err)
	}
	// The first release's checkpoints have the agent's home in the workspace.
	m.write(m.transcript(ours), said)
	_, line := m.start(Restored, "claude", "--continue", "-p", "Go on.")
	want(t, line, "--continue -p Go on.\n\nNOTE")
}

func TestAnAgentThatNamesNoSessionIsFollowedByWhatGrows(t *testing.T) {
	m := newMachine(t)
	chat := func(id string) string { return filepath.Join(m.home, ".qwen/projects/-w/chats", id+".jsonl") }
	m.write(chat(ours), "1\n")
	m.write(chat(theirs), "1\n")
	c, _ := m.start(Fresh, "qwen", "--continue", "-p", "x")
	for requests, grown := range [][]string{{ours}, {ours, theirs}} {
		for _, id := range grown {
			m.write(chat(id), read(chat(id))+"more\n")
		}
		if err := c.Save(handoff.Sessions{Requests: requests + 1}); err != nil || !slices.Equal(c.record.Sessions, []string{ours}) {
			t.Fatalf("the run has %q: %v", c.record.Sessions, err)
		}
	}
}

func TestGatewaysGetRoutes(t *testing.T) {
	cfg := config.Default()
	via := NewGateways(&cfg, nil).Sidecar("http://sc", nil).Via
	for _, c := range [][2]string{
		{"", "http://sc/anthropic"},
		{"https://gw/api/v1/", "http://sc/gateway/v1"},
		{"https://other", "http://sc/gateway-2"},
		{"https://gw/api", "http://sc/gateway"},
		{"http://sc/anthropic", "http://sc/anthropic"},
		{"gw:8080", "gw:8080"},
	} {
		if got := via(agents.Anthropic, c[0]); got != c[1] {
			t.Errorf("%s is reached by %s", c[0], got)
		}
	}
	if route, _ := routeNamed(cfg.Routes, "gateway"); route.URL != "https://gw/api" {
		t.Errorf("the route leads to %s", route.URL)
	}
	cfg = config.Default()
	cfg.Upstream.URL = "http://llm"
	if got := NewGateways(&cfg, nil).Sidecar("http://sc", nil).Via(agents.Anthropic, "https://gw/v1"); got != "http://sc/v1" || len(cfg.Routes) > 0 {
		t.Errorf("--upstream lost to %s", got)
	}
}
