package launch

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/handoff"
)

// Task returns a hash of what the command asks for, or "" if a person or a program is yet to say. It is for before the start.
func (c *Command) Task() string {
	words := c.argv
	switch {
	case c.Is(agents.Headless):
		words = []string{c.Known.Name(), c.Known.Session, c.input, c.Known.Prompts()}
	case c.Known != nil, c.Terminal:
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(words, "\x00"))))
}

// PrintsOneResult reports whether the agent's standard output is one JSON value.
func (c *Command) PrintsOneResult() bool { return c.Is(agents.Headless) && c.Known.PrintsOneResult() }

// resumable is what a restart needs to know of the first start.
type resumable struct {
	conversation *Conversation
	prompt       string
	// attached is standard input beside a prompt on the command line, or nil.
	attached *recording
}

// KeepResumable is called just before the first start of an agent that [Command.Restart] may be called for.
func (c *Command) KeepResumable() {
	l := c.Known
	c.first = resumable{conversation: c.Conversation(), prompt: cmp.Or(c.input, l.Prompt())}
	if c.first.conversation == nil { // nothing is saved, so it is only followed
		unsaved := &Conversation{launch: l, looked: stamps(l.Transcripts())}
		if !l.Resumes {
			unsaved.record.Main = l.Begin()
		}
		unsaved.guesses, c.first.conversation = !l.NamesSessions() && unsaved.record.Main == "", unsaved
	}
	if info, err := os.Stdin.Stat(); err == nil && info.Mode()&os.ModeDevice == 0 && c.input == "" {
		c.first.attached = new(recording)
		c.stdin = io.TeeReader(os.Stdin, c.first.attached)
	}
}

// Restart makes the command go on where its last process ended, beside the same files.
func (c *Command) Restart(seen handoff.Sessions, note string) {
	l, conversation := c.Known, c.first.conversation
	session, found := conversation.main(seen)
	conversation.mu.Lock()
	defer conversation.mu.Unlock()
	prompt, heard := c.first.prompt, seen.Requests > 0
	switch {
	case found:
		l.Resume(session)
	case !l.Resumes:
		r := &conversation.record
		if r.Main = l.BeginAgain(); r.Main != "" {
			r.Sessions = append(r.Sessions, r.Main)
		}
	}
	if found && heard {
		prompt = paragraphs(note, "Check how far the task above has come, and finish it.")
	} else if heard {
		prompt = paragraphs(prompt, "An earlier attempt at this task was interrupted. Check what is done already before you repeat anything.", note)
	}
	if c.input != "" {
		c.input = prompt
	} else {
		l.SetPrompt(prompt)
	}
	if attached := c.first.attached; attached != nil && found && heard {
		c.stdin = strings.NewReader("")
	} else if attached != nil {
		c.stdin = attached.again()
	}
}

// MeantToEnd reports whether the agent's transcript says that it chose to end where it did.
func (c *Command) MeantToEnd(seen handoff.Sessions) bool {
	session, found := c.first.conversation.main(seen)
	return found && c.Known.MeantToEnd(session)
}

// main returns the session that is at work, if the agent can find it.
func (c *Conversation) main(seen handoff.Sessions) (agents.Session, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	files := c.launch.Transcripts()
	if seen.Requests > 0 {
		c.follow(seen, files)
	}
	id := c.record.Main
	if i := slices.IndexFunc(files, func(f agents.Transcript) bool { return f.Session == id && f.Info.Size() > 0 }); i >= 0 {
		return agents.Session{ID: id, Path: files[i].Path}, c.launch.EnterWorktree(files[i].Worktree) == nil
	}
	return agents.Session{ID: id}, id != "" && c.launch.HasDatabase()
}

// A recording keeps what an agent has read, for one that has to start afresh. It is safe for concurrent use.
type recording struct {
	mu   sync.Mutex
	read []byte
}

func (r *recording) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.read = append(r.read, p...)
	return len(p), nil
}

func (r *recording) again() io.Reader {
	r.mu.Lock()
	defer r.mu.Unlock()
	return bytes.NewReader(r.read)
}
