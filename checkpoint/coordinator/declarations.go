package coordinator

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/agents"
)

const (
	maxDeclarations  = 10_000
	maxDeclaredBytes = 4096
	maxRefusedBytes  = 256
	transcriptKind   = "transcript"
)

// A Declaration is one line of a declarations file.
type Declaration struct {
	Version int    `json:"version"`
	Kind    string `json:"kind"`
	Path    string `json:"path"`
}

// Check refuses a version or a kind that is not known.
func (d Declaration) Check() error {
	switch {
	case d.Version != 1:
		return errors.New(`"version" must be the whole number 1`)
	case d.Kind != "file" && d.Kind != "repo" && d.Kind != transcriptKind:
		return errors.New(`"kind" must be "file" or "repo", or "transcript"`)
	}
	return nil
}

// declarations holds the paths that the agent has asked to be saved.
type declarations struct {
	roots    []string // the workspace first
	observer Observer

	mu    sync.Mutex
	paths map[string]bool
	// transcripts are the paths of that kind, spelt as a [Change] is.
	transcripts []string
	// queued came through the route, and is not in own yet.
	queued []byte
	// agent is the agent's file. own keeps what came through the route, for a restart.
	agent, own declarationsFile
}

func newDeclarations(opts Options) *declarations {
	return &declarations{
		roots:    append([]string{opts.Save.Workspace}, opts.Save.ExtraRoots...),
		observer: opts.Observer,
		paths:    map[string]bool{},
		agent:    declarationsFile{name: opts.DeclarationsFile},
		own:      declarationsFile{name: filepath.Join(opts.Save.StateDir, "declared.jsonl")},
	}
}

// Declare adds a file or directory, by its absolute path, to all later
// checkpoints. It must lie in the workspace or under one of the extra roots.
func (c *Coordinator) Declare(declared Declaration) error {
	d := c.declarations
	d.mu.Lock()
	known := len(d.paths) + len(d.transcripts)
	refusal := d.accept(declared)
	if len(d.paths)+len(d.transcripts) > known {
		line, _ := json.Marshal(declared)
		d.queued = append(append(d.queued, line...), '\n')
	}
	d.mu.Unlock()
	if refusal != nil {
		d.observer.Refused(*refusal)
		return refusal.Err
	}
	d.flush()
	return nil
}

// flush writes out what is queued. What cannot be written is still saved, and stays queued.
func (d *declarations) flush() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.queued) == 0 {
		return
	}
	f, err := os.OpenFile(d.own.name, os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return
	}
	defer f.Close()
	n, _ := f.Write(d.queued)
	d.queued = d.queued[n:]
}

// collect returns every path declared so far.
func (d *declarations) collect() []string {
	d.readFiles()
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.paths))
}

func (d *declarations) readFiles() {
	d.flush()
	d.mu.Lock()
	refusals := slices.Concat(d.own.readOn(d.accept), d.agent.readOn(d.accept))
	d.mu.Unlock()
	for _, refusal := range refusals {
		d.observer.Refused(refusal)
	}
}

// Transcripts returns the paths that have been declared as such.
func (c *Coordinator) Transcripts() (paths []string) {
	c.declarations.readFiles()
	for _, path := range c.declarations.declaredTranscripts() {
		if !filepath.IsAbs(path) {
			path = filepath.Join(c.opts.Save.Workspace, path)
		}
		paths = append(paths, path)
	}
	return paths
}

// IsTranscript reports whether an agent keeps its own record of the conversation at file. Paths are spelt as a change's.
func IsTranscript(file string, declared []string) bool {
	within := func(path string) bool { return strings.HasPrefix(file+"/", path+"/") }
	return within(checkpoint.ConversationRoot) || slices.ContainsFunc(declared, within) || agents.IsHistory(file)
}

func (d *declarations) declaredTranscripts() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clip(d.transcripts)
}

func (d *declarations) accept(line Declaration) *Refusal {
	declared := line.Path
	refuse := func(reason string, err error) *Refusal {
		return &Refusal{Path: strings.ToValidUTF8(declared[:min(len(declared), maxRefusedBytes)], ""), Reason: reason, Err: err}
	}
	switch {
	case len(declared) > maxDeclaredBytes:
		return refuse("bad_line", fmt.Errorf("the path is over the limit of %d bytes", maxDeclaredBytes))
	case !filepath.IsAbs(declared) || strings.ContainsRune(declared, 0):
		return refuse("bad_line", errors.New(`"path" must be an absolute path`))
	}
	path, ok := d.underRoot(filepath.Clean(declared))
	switch {
	case !ok:
		return refuse("outside_roots", errors.New("the path is neither in the workspace nor under a directory that --extra-roots allows"))
	case path == d.roots[0]:
		// It is saved already.
	case len(d.paths) == maxDeclarations && !d.paths[path]:
		return refuse("too_many", fmt.Errorf("the limit of %d declared paths is reached; declare their directory", maxDeclarations))
	default:
		d.paths[path] = true
		if within, err := filepath.Rel(d.roots[0], path); err == nil && filepath.IsLocal(within) {
			path = within
		}
		if line.Kind == transcriptKind && !slices.Contains(d.transcripts, path) {
			d.transcripts = append(d.transcripts, path)
		}
	}
	return nil
}

// underRoot returns path as it is spelt under its root. An agent that asks the
// system where it is knows a root by its name without symbolic links.
func (d *declarations) underRoot(path string) (string, bool) {
	for _, resolve := range []func(string) (string, error){filepath.Abs, filepath.EvalSymlinks} {
		for _, root := range d.roots {
			known, err := resolve(root)
			if err != nil {
				continue
			}
			if rel, err := filepath.Rel(known, path); err == nil && filepath.IsLocal(rel) {
				return filepath.Join(root, rel), true
			}
		}
	}
	return "", false
}
