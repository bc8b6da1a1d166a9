package agents

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Mode says how an agent is being used.
type Mode int

// The modes.
const (
	// Unknown is a program that is no known agent, or a command of one that runs no task, such as a login.
	Unknown Mode = iota
	Interactive
	Headless
	// Driven is for a command line that says nothing of the task: a program feeds it, or a script hides it.
	Driven
)

// NoAgent is the name that turns off all that is done for a known agent.
const NoAgent = "none"

// Place is where an agent is about to start.
type Place struct {
	// Dir is the working directory, without symbolic links.
	Dir string
	Env Env
	// Terminal is set if both standard input and output are one.
	Terminal bool
}

// Launch is a program's command line and environment, from the user's words to its start.
type Launch struct {
	Place
	// Given is the command as the user gave it.
	Given []string
	Mode  Mode
	// Resumes is set if it asks for an earlier session, and Session if it says which.
	Resumes bool
	Session string
	// Input is the prompt, if that comes on standard input. Attached is what came there at once beside a prompt on the command line.
	Input, Attached string
	// TrustWorkspace lets the workspace's files name servers.
	TrustWorkspace bool

	agent   *Agent
	program []string
	line    line
	// prompt is where the line holds it, and promptFlag how to add one: "" for a plain word.
	prompt     line
	promptFlag string
	// hidden is set if the agent's arguments are inside a script, and so stay as they are.
	hidden bool
	// worktree is the one to start in, and scratch a private directory for this start. Either may be "".
	worktree, scratch string
}

const (
	// After a launcher come its flags, variables and numbers, and then the program.
	launchers = "npx bunx pnpx node bun env timeout nice nohup time stdbuf"
	// A shell's words are never the agent's own, unless they follow its name.
	shells = "sh bash dash zsh env timeout nice nohup time stdbuf sudo npm pnpm yarn mise direnv xvfb-run"
)

// programIn returns where a command's program is.
func programIn(argv []string) (at int) {
	for at < len(argv)-1 && (listed(launchers, filepath.Base(argv[at])) || at > 0 && launcherArgument().MatchString(argv[at])) {
		if filepath.Base(argv[at]) == "timeout" && isFlag(argv[at+1]) {
			break // its flags make the user's limit look like a crash, which would be resumed
		}
		at++
	}
	return at
}

var launcherArgument = lazily(`^(-|\w+=|[\d.]+[smhd]?$)`)

// New reads a command. With no name it goes by the program. The caller must call [Launch.Close].
func New(name string, argv []string, place Place) (*Launch, error) {
	at := programIn(argv)
	is := func(a Agent, word string) bool {
		return a.Name == filepath.Base(word) || strings.HasPrefix(word+"@", a.pkg+"@")
	}
	i := slices.IndexFunc(known, func(a Agent) bool { return a.Name == name || name == "" && is(a, argv[at]) })
	l := &Launch{Place: place, Given: argv, agent: new(Agent), program: argv}
	switch {
	case i < 0 && (name == "" || name == NoAgent):
		return l, nil
	case i < 0:
		return nil, fmt.Errorf("no agent is known as %q; there are %s", name, strings.Join(Names(), ", "))
	}
	a := &known[i]
	n := at + 1
	if listed(shells, filepath.Base(argv[0])) {
		if n += slices.IndexFunc(argv[at:], func(word string) bool { return is(*a, word) }); n == at {
			n = 0
		}
	}
	// A server that is named on the way to the agent must not be outranked by ours: its key would go elsewhere.
	if n == 0 || slices.ContainsFunc(argv[:n], func(word string) bool { return word == "-c" || strings.Contains(word, "BASE_URL=") }) {
		if name != "" {
			l.agent, l.Mode, l.hidden = a, Driven, true
		}
		return l, nil
	}
	for _, word := range argv[:n] {
		if name, value, assigns := strings.Cut(word, "="); assigns && !isFlag(word) {
			l.setenv(name, value) // it may move the agent's settings
		}
	}
	args := a.syntax.parse(argv[n:])
	if args.matches("-h --help -v -V --version " + a.utility) {
		return l, nil
	}
	l.agent, l.program, l.line, l.Mode = a, argv[:n], args, Driven
	if !args.matches(a.driven) {
		if l.Mode = Interactive; args.matches(a.headless) || a.piped && !l.Terminal {
			l.Mode = Headless
		}
		l.Resumes, l.Session = args.has(a.resumeFlags), args.value(a.sessionFlags)
		a.findPrompt(l, args.plain())
	}
	return l, nil
}

// Close removes the settings that were made for this start.
func (l *Launch) Close() { _ = os.RemoveAll(l.scratch) }

// Name returns the agent's, or "" if its mode is [Unknown].
func (l *Launch) Name() string { return l.agent.Name }

// Cmd returns the command, its directory and its environment as they now stand.
func (l *Launch) Cmd() *exec.Cmd {
	args := l.line.words()
	if l.hidden {
		args = nil
	}
	return l.command(context.Background(), l.dirOf(l.worktree), slices.Concat(l.program, args))
}

func (l *Launch) command(ctx context.Context, dir string, argv []string) *exec.Cmd {
	program := argv[0]
	if strings.Contains(program, "/") {
		program = l.path(program) // so that it holds in another directory
	}
	cmd := exec.CommandContext(ctx, program, argv[1:]...)
	cmd.Dir, cmd.Env = dir, slices.Clone(l.Env)
	return cmd
}

// Model returns the model that the command names, or "" if it names none or may be using a short name of the agent's own.
func (l *Launch) Model() string {
	if name, _, _ := strings.Cut(l.line.value(l.agent.modelFlags), "["); !listed(l.agent.modelAliases, strings.ToLower(name)) {
		return name
	}
	return ""
}

// PrintsOneResult reports whether a headless agent's standard output is one JSON value.
func (l *Launch) PrintsOneResult() bool {
	return l.Mode == Headless && l.agent.format != nil && l.agent.format(l) == "json"
}

// Task returns a hash of what the command asks for, or "" if a person or a program is yet to say. It is for before the start.
func (l *Launch) Task() string {
	words := l.Given
	switch {
	case l.Mode == Headless: // the other plain words may be further messages and attachments
		words = slices.Concat([]string{l.Name(), l.Session, l.Input}, l.line.plain().words(), []string{l.prompt.text() + l.Attached})
	case l.Mode != Unknown, l.Terminal:
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(words, "\x00"))))
}

// Prompt returns the prompt, or "".
func (l *Launch) Prompt() string { return cmp.Or(l.Input, l.prompt.text()) }

// SetPrompt replaces the prompt, or adds one. "" removes it.
func (l *Launch) SetPrompt(text string) {
	switch {
	case l.Input != "":
		l.Input = text
		return
	case text == "":
		l.line.remove(l.prompt)
		l.prompt = nil
		return
	case len(l.prompt) == 0:
		// A flag that takes many values would take a plain word for one more.
		if last := len(l.line) - 1; l.promptFlag == "" && last >= 0 && listed(l.agent.syntax.many, l.line[last].flag) {
			l.line = append(l.line, &arg{flag: "--"})
		}
		l.prompt = line{{flag: l.promptFlag}}
		l.line = append(l.line, l.prompt...)
	}
	l.line.remove(l.prompt[1:])
	l.prompt = l.prompt[:1]
	l.prompt[0].values = []string{text}
}

// Begin makes the command start a new session. It returns the session's id,
// unless the agent will name it in its requests.
func (l *Launch) Begin() (id string) {
	l.Resumes, l.Session = false, ""
	if l.line.drop(l.agent.resumeFlags); l.agent.begin == nil {
		return ""
	}
	return l.agent.begin(l)
}

// BeginAgain is Begin for a command whose session has left no transcript, though its id may be taken.
func (l *Launch) BeginAgain() (id string) {
	l.line.drop("--session-id")
	return l.Begin()
}

// Resume makes the command carry on a session.
func (l *Launch) Resume(s Session) {
	l.line.drop(l.agent.resumeFlags)
	l.agent.resume(l, s)
}

func (l *Launch) getenv(name string) string { return l.Env.Get(name) }

func (l *Launch) setenv(name, value string) { l.Env = l.Env.With(name, value) }

// path makes a path of the user's absolute. "" stays as it is.
func (l *Launch) path(p string) string {
	if rest, ok := strings.CutPrefix(p+"/", "~/"); ok {
		return filepath.Join(l.getenv("HOME"), rest)
	}
	if p == "" || filepath.IsAbs(p) {
		return p
	}
	return filepath.Join(l.Dir, p)
}

func (l *Launch) home() string { return l.dir(l.agent.movedHome, "~/"+l.agent.home) }

// dir returns a path such as "XDG_DATA_HOME/name" if its variable is set, and else the usual one.
func (l *Launch) dir(moved, usual string) string {
	if variable, rest, _ := strings.Cut(moved, "/"); l.getenv(variable) != "" {
		return l.path(filepath.Join(l.getenv(variable), rest))
	}
	return l.path(usual)
}

// scratchDir returns a private directory for this start alone.
func (l *Launch) scratchDir() (_ string, err error) {
	if l.scratch == "" {
		l.scratch, err = os.MkdirTemp("", "agent-sidecar-")
	}
	return l.scratch, err
}

// writeScratch returns the path of a new file there.
func (l *Launch) writeScratch(name, content string) (string, error) {
	dir, err := l.scratchDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	return path, os.WriteFile(path, []byte(content), 0o600)
}
