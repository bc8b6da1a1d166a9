package launch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/transcript"
)

const (
	recordName     = "conversation.json"
	transcriptsDir = "transcripts"
)

// record is what the next machine needs to know beside the transcripts.
type record struct {
	Agent string `json:"agent"`
	Dir   string `json:"dir"`
	// Task is what the conversation began with. It is empty if the run joined one that was under way.
	Task string `json:"task,omitempty"`
	// Heard is the hash of the last prompt that is known to be in the transcript.
	Heard string `json:"heard,omitempty"`
	// Asked is the session that the first command line named.
	Asked string `json:"asked,omitempty"`
	// Main is the session to resume, and Sessions are all that are the run's.
	Main     string   `json:"main,omitempty"`
	Sessions []string `json:"sessions,omitempty"`
	// Worktree names the one that the agent made for Main to work in.
	Worktree string `json:"worktree,omitempty"`
}

// stamp tells that a file has not changed.
type stamp struct{ size, modified int64 }

func stampOf(info fs.FileInfo) stamp { return stamp{info.Size(), info.ModTime().UnixNano()} }

// Conversation follows which of the agent's sessions are the run's, and keeps a copy of their
// transcripts in the directory that is saved with the workspace. It is safe for concurrent use.
type Conversation struct {
	mu     sync.Mutex
	launch *agents.Launch
	dir    string           // "" while nothing is saved
	db     *agents.Database // nil unless the run has one
	record record
	// given is the hash of the user's prompt, and first what the agent's first process got in its place.
	given, first string
	// looked has every transcript as the last look found it, and copied those of the run as they were copied.
	looked, copied map[string]stamp
	seen           handoff.Sessions
	// guesses is set if neither the command line nor the requests say which session is at work.
	guesses bool
	// tail follows the run's transcripts.
	tail transcript.Tail
}

// NewConversation returns one that saves nothing until it is opened.
func NewConversation(l *agents.Launch) *Conversation {
	return &Conversation{launch: l, copied: map[string]stamp{}}
}

// Save brings the copy up to date. With no news of the requests, seen may be empty.
func (c *Conversation) Save(seen handoff.Sessions) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dir == "" {
		return nil
	}
	return c.save(c.look(seen))
}

// AwaitResults waits until ctx ends for the agent to write down the results of these calls.
func (c *Conversation) AwaitResults(ctx context.Context, calls []string) handoff.Transcription {
	c.mu.Lock()
	saved, hasDatabase := c.dir != "", c.db != nil
	c.mu.Unlock()
	switch {
	case !saved:
		return handoff.NoTranscript
	// An agent with a database builds each request from it, so what it has sent is there.
	case hasDatabase && len(calls) > 0, c.tail.Await(ctx, calls):
		return handoff.Written
	}
	return handoff.NotWritten
}

// look returns the transcripts, once it knows which are the run's.
func (c *Conversation) look(seen handoff.Sessions) []agents.Transcript {
	files := c.launch.Transcripts()
	if seen.Requests == 0 {
		seen = c.seen
	}
	if seen.Requests > 0 {
		c.follow(seen, files)
	}
	c.seen, c.looked = seen, make(map[string]stamp, len(files))
	for _, f := range files {
		c.looked[f.Name] = stampOf(f.Info)
	}
	return files
}

func (c *Conversation) save(files []agents.Transcript) error {
	var errs []error
	var own []string
	for _, f := range files {
		if f.Session == c.record.Main {
			c.record.Worktree = f.Worktree
		}
		if !slices.Contains(c.record.Sessions, f.Session) {
			continue
		}
		if own = append(own, f.Path); c.copied[f.Name] != stampOf(f.Info) {
			err := copyTranscript(f.Path, filepath.Join(c.dir, transcriptsDir, f.Name))
			if errs = append(errs, err); err == nil {
				c.copied[f.Name] = stampOf(f.Info)
			}
		}
	}
	c.tail.Follow(own)
	data, err := json.Marshal(c.record)
	if old, _ := os.ReadFile(filepath.Join(c.dir, recordName)); err == nil && !bytes.Equal(old, data) {
		err = replaceFile(filepath.Join(c.dir, recordName), data)
	}
	return errors.Join(append(errs, err)...)
}

// follow works out, after a model request, which sessions are the run's.
func (c *Conversation) follow(seen handoff.Sessions, files []agents.Transcript) {
	r := &c.record
	r.Heard = c.given
	add := func(id string) {
		if !slices.Contains(r.Sessions, id) {
			r.Sessions = append(r.Sessions, id)
		}
	}
	if c.guesses && seen.Requests != c.seen.Requests {
		// Another session of the same project may be at work too, so one is adopted only when none of ours has grown.
		grown := slices.DeleteFunc(slices.Clone(files), func(f agents.Transcript) bool { return c.looked[f.Name] == stampOf(f.Info) })
		if len(grown) > 0 && !slices.ContainsFunc(grown, func(f agents.Transcript) bool { return f.Session == r.Main }) {
			r.Main = slices.MaxFunc(grown, func(a, b agents.Transcript) int { return a.Info.ModTime().Compare(b.Info.ModTime()) }).Session
			add(r.Main)
		}
	}
	if !c.launch.NamesSessions() {
		return
	}
	for _, id := range slices.Concat(seen.IDs, seen.Subagents) {
		add(id)
	}
	// A person can change sessions. Without one, a later session is that of an agent which a tool started.
	candidates := seen.IDs
	if c.launch.Mode != agents.Headless {
		candidates = []string{seen.Last}
	}
	for _, id := range candidates {
		if id != "" && (c.launch.HasDatabase() || slices.ContainsFunc(files, func(f agents.Transcript) bool { return f.Session == id })) {
			r.Main = id
			return
		}
	}
}

// Missing reports whether the agent has talked to a model, and left no transcript to save.
func (c *Conversation) Missing() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dir != "" && c.seen.Requests > 0 && len(c.copied) == 0 && !c.db.Exists()
}

// HandBack puts the sessions of a run's own database where the agent finds them without the sidecar.
func (c *Conversation) HandBack(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.db.Exists() {
		return nil
	}
	var errs []error
	for _, id := range c.seen.IDs {
		errs = append(errs, c.db.Return(ctx, id))
	}
	return errors.Join(errs...)
}

func copyTranscript(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if strings.HasSuffix(from, ".jsonl") {
		// Half a record would be joined to the first that the resumed agent writes.
		content = content[:bytes.LastIndexByte(content, '\n')+1]
	}
	return replaceFile(to, content)
}

// replaceFile writes a private file whole or not at all.
func replaceFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	staged := path + ".sidecar-new"
	if err := os.WriteFile(staged, content, 0o600); err != nil {
		return errors.Join(err, os.Remove(staged))
	}
	return os.Rename(staged, path)
}
