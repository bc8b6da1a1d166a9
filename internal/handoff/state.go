package handoff

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/plain"
)

const (
	markerName = "workspace.json"
	// agentDir is the only part of the state directory that the agent needs to see.
	agentDir     = "agent"
	startName    = "start.env"
	startedName  = "wrapper.started"
	noteName     = "resume-note.txt"
	messagesName = "conversation.json"
)

// StateDir is a state directory that this process has to itself.
type StateDir struct {
	path string
	lock *os.File
}

// OpenStateDir creates the directory if need be, and locks it until Close or the end of the process.
func OpenStateDir(path string) (*StateDir, error) {
	if err := os.MkdirAll(filepath.Join(path, agentDir), 0o755); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(path, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// Other errors come from file systems that have no locks, and are no reason to stop.
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errors.Join(fmt.Errorf("another sidecar is using %s; give each its own", path), lock.Close())
	}
	return &StateDir{path: path, lock: lock}, nil
}

// Path returns where it is.
func (d *StateDir) Path() string { return d.path }

// Close releases the directory.
func (d *StateDir) Close() error { return d.lock.Close() }

// DeclarationsFile returns the default place of the agent's declarations.
func (d *StateDir) DeclarationsFile() string {
	return filepath.Join(d.path, agentDir, "declarations.jsonl")
}

type phase string

const (
	phaseNone      phase = ""
	phaseRestoring phase = "restoring"
	phaseTied      phase = "tied"
)

type identity struct {
	Store     string `json:"store"`
	Run       string `json:"run_id"`
	Workspace string `json:"workspace"`
}

// marker ties a workspace to a run's history.
type marker struct {
	identity
	Phase        phase               `json:"phase"`
	Generation   uint64              `json:"generation"`
	HandedOver   bool                `json:"handed_over"`
	Files        int64               `json:"files"`
	Lacks        *coordinator.Losses `json:"lacks,omitempty"`
	Origin       string              `json:"origin,omitempty"`
	Note         string              `json:"note,omitempty"`
	Conversation string              `json:"conversation,omitempty"`
}

// readMarker returns the zero marker if there is none for id.
func (d *StateDir) readMarker(id identity) (marker, error) {
	name := filepath.Join(d.path, markerName)
	data, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return marker{}, nil
	}
	var m marker
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	if err != nil {
		// Taking it for absent could move live work aside.
		return marker{}, fmt.Errorf("cannot tell whether the workspace is live; remove %s if it is not: %w", name, err)
	}
	if m.identity != id {
		return marker{}, nil
	}
	return m, nil
}

func (d *StateDir) writeMarker(m marker) error {
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return d.replace(markerName, string(data)+"\n")
}

// writeStartFile tells the agent's entry point of a start.
func (d *StateDir) writeStartFile(s coordinator.Startup) error {
	path := func(path string) string {
		if path == "" {
			return ""
		}
		return plain.ShellWord(path)
	}
	return d.replace(filepath.Join(agentDir, startName), fmt.Sprintf(
		"SIDECAR_RESTORED=%t\nSIDECAR_GENERATION=%d\nSIDECAR_HANDED_OVER=%t\nSIDECAR_CONVERSATION=%s\nSIDECAR_RESUME_NOTE=%s\n",
		s.Generation != 0, s.Generation, s.HandedOver, path(s.Conversation), path(s.Note)))
}

// writeForAgent returns the file's path, or "" if it has no text.
func (d *StateDir) writeForAgent(name, text string) (string, error) {
	name = filepath.Join(agentDir, name)
	if text == "" {
		return "", os.RemoveAll(filepath.Join(d.path, name))
	}
	return filepath.Join(d.path, name), d.replace(name, text)
}

func (d *StateDir) replace(name, content string) error {
	return replaceIn(d.path, name, strings.NewReader(content), 0o644)
}

// replaceIn writes a file whole or not at all. The agent can write under the
// directory, so a link that it left there is never followed.
func replaceIn(stateDir, name string, content io.Reader, mode fs.FileMode) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("write %s in the state directory: %w", name, err)
		}
	}()
	root, err := os.OpenRoot(stateDir)
	if err != nil {
		return err
	}
	defer root.Close()
	staged := name + ".new"
	if err := root.RemoveAll(staged); err != nil {
		return err
	}
	f, err := root.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	if err := errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err != nil {
		return errors.Join(err, root.Remove(staged))
	}
	if err := root.Rename(staged, name); err != nil {
		return err
	}
	dir, err := root.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
