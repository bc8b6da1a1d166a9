package agents

import (
	"cmp"
	"errors"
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
	// Utility is a command that runs no task, such as a login.
	Utility Mode = iota
	Interactive
	Headless
	// Driven is for a command line that says nothing of the task: a program feeds it, or a script hides it.
	Driven
)

// Command is what a command line asks of an agent.
type Command struct {
	Mode Mode
	// Resumes is set if it asks for an earlier session, and Session if it says which.
	Resumes bool
	Session string
	// prompt is where the line holds it, and promptFlag how to add one: "" for a plain word.
	prompt     line
	promptFlag string
}

// Place is where an agent is about to start.
type Place struct {
	// Dir is the working directory, without symbolic links.
	Dir string
	Env []string
	// Terminal is set if both standard input and output are one.
	Terminal bool
	// Scratch returns a private directory for settings that are made for this start.
	Scratch func() (string, error)
}

// Launch is an agent's command line and environment, while they are being prepared.
type Launch struct {
	Command
	agent   *Agent
	place   Place
	program []string
	line    line
	// hidden is set if the agent's arguments are inside a script, and so stay as they are.
	hidden bool
	// worktree is the one to start in, or "".
	worktree string
}

// ErrUnknown is the error for a name that is not among [Names].
var ErrUnknown = errors.New("no agent is known")

// New reads a command. With no name it goes by the program, and returns nil if that is no known agent.
func New(name string, argv []string, place Place) (*Launch, error) {
	// After one of these, the first plain word is the program.
	n := 1
	if listed("npx bunx pnpx node bun", filepath.Base(argv[0])) {
		n = slices.IndexFunc(argv[1:], func(word string) bool { return !isFlag(word) }) + 2
	}
	program := argv[n-1]
	i := slices.IndexFunc(known, func(a Agent) bool {
		return a.Name == name || name == "" && (a.Name == filepath.Base(program) || strings.HasPrefix(program+"@", a.pkg+"@"))
	})
	switch {
	case i < 0 && name == "":
		return nil, nil
	case i < 0:
		return nil, fmt.Errorf("%w as %q; there are %s", ErrUnknown, name, strings.Join(Names(), ", "))
	}
	l := &Launch{agent: &known[i], place: place}
	l.place.Env = slices.Clone(place.Env)
	if listed("sh bash dash zsh env timeout nice nohup sudo", filepath.Base(program)) {
		n = 1 + slices.IndexFunc(argv, func(word string) bool { return filepath.Base(word) == l.agent.Name })
		if l.hidden = n == 0 || slices.Contains(argv[:n], "-c"); l.hidden {
			l.program, l.Mode = argv, Driven
			return l, nil
		}
	}
	l.program, l.line = argv[:n], l.agent.syntax.parse(argv[n:])
	if !l.line.has("-h --help -v -V --version") {
		l.Command = l.agent.understand(l)
		l.Resumes = l.Resumes || l.line.has(l.agent.resumeFlags)
	}
	return l, nil
}

// Name returns the agent's.
func (l *Launch) Name() string { return l.agent.Name }

// Dir returns the working directory.
func (l *Launch) Dir() string { return l.place.Dir }

// Argv returns the command as it now stands.
func (l *Launch) Argv() []string {
	if l.hidden {
		return l.program
	}
	return slices.Concat(l.program, l.line.words())
}

// Cmd returns the command, its directory and its environment as they now stand.
func (l *Launch) Cmd() *exec.Cmd {
	argv := l.Argv()
	cmd := exec.Command(l.programPath(argv[0]), argv[1:]...)
	cmd.Dir, cmd.Env = l.dirOf(l.worktree), l.place.Env
	return cmd
}

// programPath makes a program's path hold in another directory.
func (l *Launch) programPath(program string) string {
	if strings.Contains(program, "/") {
		return l.path(program)
	}
	return program
}

// Prompt returns the prompt on the command line, or "".
func (l *Launch) Prompt() string {
	var words []string
	for _, a := range l.prompt {
		words = append(words, a.value())
	}
	return strings.Join(words, " ")
}

// Prompts returns the prompt with the other plain words, such as further messages and attachments.
func (l *Launch) Prompts() string {
	return strings.Join(append(l.line.plain().words(), l.Prompt()), "\x00")
}

// SetPrompt replaces the prompt, or adds one. "" removes it.
func (l *Launch) SetPrompt(text string) {
	switch {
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

// headlessIf returns the mode of a command that works on a task.
func headlessIf(headless bool) Mode {
	if headless {
		return Headless
	}
	return Interactive
}

func (l *Launch) getenv(name string) string {
	value, _ := lookup(l.place.Env, name)
	return value
}

func lookup(env []string, name string) (value string, set bool) {
	for _, entry := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

func (l *Launch) setenv(name, value string) {
	l.place.Env = append(slices.DeleteFunc(l.place.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") }), name+"="+value)
}

// path makes a path of the user's absolute. "" stays as it is.
func (l *Launch) path(p string) string {
	if rest, ok := strings.CutPrefix(p+"/", "~/"); ok {
		return filepath.Join(l.getenv("HOME"), rest)
	}
	if p == "" || filepath.IsAbs(p) {
		return p
	}
	return filepath.Join(l.place.Dir, p)
}

func (l *Launch) home() string {
	return l.path(cmp.Or(l.agent.findHome(l), "~/"+l.agent.home))
}

// under returns a path in the directory that a variable names, or "" if it is not set.
func (l *Launch) under(variable, name string) string {
	if dir := l.getenv(variable); dir != "" {
		return filepath.Join(dir, name)
	}
	return ""
}

// writeScratch returns the path of a new file for this start alone.
func (l *Launch) writeScratch(name, content string) (string, error) {
	dir, err := l.place.Scratch()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	return path, os.WriteFile(path, []byte(content), 0o600)
}
