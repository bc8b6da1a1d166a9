package launch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/handoff"
)

// ErrNoConversation means that a command asks to carry on, and that nothing is known of what.
var ErrNoConversation = errors.New("the command resumes a conversation, but neither this machine nor the checkpoint has one, " +
	"nor the task that it began with; run it again with the whole task and without the flag that resumes")

const (
	// maxTask bounds the prompt that is kept for starting again.
	maxTask    = 1 << 20
	finishTask = "Check how far the task above has come, and finish it."
	checkFirst = "Check what is done already before you repeat anything."
)

// Open makes a known agent start or resume the run's conversation. dir is saved with the
// workspace, and holds what a restore brought; it is "" if nothing is saved. say tells the user.
func (c *Conversation) Open(ctx context.Context, dir string, start Start, say func(format string, args ...any)) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.launch
	if l.Mode == agents.Unknown {
		return nil
	}
	if c.dir = dir; dir != "" {
		if err = os.MkdirAll(dir, 0o700); err == nil && l.HasDatabase() && l.Mode != agents.Driven {
			c.db, err = l.UseDatabase(ctx, dir)
		}
	}
	given := l.Prompt()
	c.given, c.first = fmt.Sprintf("%x", sha256.Sum256([]byte(given+l.Attached))), given
	if err == nil && start.Origin == Fresh {
		err = c.begin(ctx, given)
	} else if err == nil {
		c.first, err = c.carryOn(ctx, given, start, say)
	}
	if err != nil {
		c.dir = "" // what a restore brought must stay as it is
		return err
	}
	if c.first != given {
		l.SetPrompt(c.first)
	}
	c.record.Agent, c.record.Dir = l.Name(), l.Dir
	c.guesses = !l.NamesSessions() && (l.Mode != agents.Headless || c.record.Main == "")
	if files := c.look(c.seen); dir != "" {
		return c.save(files)
	}
	return nil
}

// Restart makes the command go on where its last process ended, beside the same files.
// It reports whether the agent will remember what it was given.
func (c *Conversation) Restart(seen handoff.Sessions, note string) (remembers bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, r := c.launch, &c.record
	session, found := c.main(c.look(seen))
	if found {
		l.Resume(session)
	} else if !l.Resumes {
		if r.Main = l.BeginAgain(); r.Main != "" {
			r.Sessions = append(r.Sessions, r.Main)
		}
	}
	switch {
	case c.seen.Requests == 0:
		l.SetPrompt(c.first)
	case found:
		l.SetPrompt(paragraphs(note, finishTask))
		return true
	default:
		l.SetPrompt(paragraphs(c.first, "An earlier attempt at this task was interrupted. "+checkFirst, note))
	}
	return false
}

// MeantToEnd reports whether the agent's transcript says that it chose to end where it did.
func (c *Conversation) MeantToEnd(seen handoff.Sessions) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	session, found := c.main(c.look(seen))
	return found && c.launch.MeantToEnd(session)
}

// main returns the session that is at work, if the agent can find it.
func (c *Conversation) main(files []agents.Transcript) (agents.Session, bool) {
	id := c.record.Main
	if i := slices.IndexFunc(files, func(f agents.Transcript) bool { return f.Session == id && f.Info.Size() > 0 }); i >= 0 {
		return agents.Session{ID: id, Path: files[i].Path}, c.launch.EnterWorktree(files[i].Worktree) == nil
	}
	return agents.Session{ID: id}, id != "" && c.launch.HasDatabase()
}

// begin is for a start that has no conversation of the run's to go on with.
func (c *Conversation) begin(ctx context.Context, task string) (err error) {
	l := c.launch
	c.record = record{Asked: l.Session}
	switch {
	case l.Mode == agents.Driven:
	case !l.Resumes:
		if len(task) <= maxTask {
			c.record.Task = task
		}
		if c.record.Main = l.Begin(); c.record.Main != "" {
			c.record.Sessions = []string{c.record.Main}
		}
	case c.db != nil:
		_, err = c.db.Borrow(ctx, l.Session)
	}
	if c.dir == "" {
		return err
	}
	return errors.Join(err, os.RemoveAll(filepath.Join(c.dir, transcriptsDir)))
}

// carryOn returns the prompt for an agent whose files have a past.
func (c *Conversation) carryOn(ctx context.Context, given string, start Start, say func(string, ...any)) (string, error) {
	l := c.launch
	if data, err := os.ReadFile(filepath.Join(c.dir, recordName)); err != nil || json.Unmarshal(data, &c.record) != nil {
		c.record = record{}
	}
	was := c.record
	note := strings.TrimSpace(start.Note)
	if was.Dir != "" && was.Dir != l.Dir {
		note = paragraphs(note, fmt.Sprintf("The working directory has moved from %q to %q. Use the new path from now on.", was.Dir, l.Dir))
	}
	if err := l.EnterWorktree(was.Worktree); err != nil {
		return "", err
	}
	session, lost := c.bringBack(ctx, start.Origin)

	switch {
	case l.Mode == agents.Driven:
		say("this command line cannot be made to resume; the agent must ask for that itself, and read $SIDECAR_RESUME_NOTE")
		return "", nil
	case l.Session != "" && l.Session != was.Asked && l.Session != was.Main:
		// The user wants another conversation than the run's.
		return paragraphs(given, note), c.begin(ctx, "")
	case lost == nil:
		l.Resume(session)
		say("resuming %s's conversation %s", l.Name(), session.ID)
		switch {
		case given != "" && c.given != was.Heard:
			return paragraphs(given, note), nil
		case note == "" && l.Mode == agents.Interactive:
			return "", nil
		}
		return paragraphs(note, "This conversation was interrupted, and has been restored with its files. "+finishTask), nil
	case l.Resumes && was.Task == "":
		// The conversation may be in a home that is part of the workspace, as the first release advised.
		if !c.hasSessions(ctx) {
			return "", fmt.Errorf("%w (%w)", ErrNoConversation, lost)
		}
		return paragraphs(given, note), c.begin(ctx, "")
	}

	task := given
	if was.Task != "" && was.Task != given {
		task = paragraphs(was.Task, given)
	}
	say("the conversation cannot be brought back (%v), so the task starts again, with a note of what has happened", lost)
	l.Resumes = false
	err := c.begin(ctx, cmp.Or(was.Task, given))
	if task == "" && note == "" {
		return "", err
	}
	return paragraphs(task, "An earlier attempt at this task was interrupted. Its files have been restored, but not its conversation. "+checkFirst, note), err
}

func (c *Conversation) hasSessions(ctx context.Context) bool {
	if c.db != nil {
		id, err := c.db.Borrow(ctx, c.launch.Session)
		return id != "" && err == nil
	}
	return len(c.launch.Transcripts()) > 0
}

// bringBack puts the saved conversation where the agent will find it. Its error says why there is none.
func (c *Conversation) bringBack(ctx context.Context, origin Origin) (agents.Session, error) {
	l, r := c.launch, &c.record
	switch {
	case r.Agent != "" && r.Agent != l.Name():
		return agents.Session{}, fmt.Errorf("it is %s's", r.Agent)
	case r.Main == "" || r.Heard == "" || c.db != nil && !c.db.Exists():
		return agents.Session{}, errors.New("the checkpoint holds none")
	case c.db != nil && r.Dir != l.Dir:
		return agents.Session{ID: r.Main, Fork: origin == Forked}, c.db.Relocate(ctx, r.Main)
	case c.db != nil:
		return agents.Session{ID: r.Main, Fork: origin == Forked}, nil
	}
	saved, err := readTree(filepath.Join(c.dir, transcriptsDir))
	if err != nil || len(saved) == 0 {
		return agents.Session{}, cmp.Or(err, errors.New("the checkpoint holds none"))
	}
	home := l.TranscriptDir()
	move := agents.Move{FromID: r.Main, ToID: r.Main, FromDir: r.Dir, ToDir: l.Dir}
	// A transcript that has gone further than the files is left alone, and the saved one gets a new id.
	// Beside files that were not rolled back, further is better.
	diverged := false
	for name, content := range saved {
		diverged = diverged || !mayReplace(filepath.Join(home, name), content)
	}
	if origin == Forked || r.Dir != l.Dir || diverged && origin != Restarted {
		move.ToID = uuid.NewString()
	}
	for name, content := range saved {
		if path, content := filepath.Join(home, move.Name(name)), move.Content(content); mayReplace(path, content) {
			if err := replaceFile(path, content); err != nil {
				return agents.Session{}, err
			}
		}
	}
	r.Sessions = append(slices.DeleteFunc(r.Sessions, func(id string) bool { return id == r.Main }), move.ToID)
	r.Main = move.ToID
	session, found := c.main(l.Transcripts())
	if !found {
		return session, errors.New("the checkpoint lacks its transcript")
	}
	return session, os.RemoveAll(filepath.Join(c.dir, transcriptsDir))
}

// mayReplace reports whether writing content would lose nothing that is at path.
func mayReplace(path string, content []byte) bool {
	there, err := os.ReadFile(path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && bytes.HasPrefix(content, there)
}

// readTree returns the regular files under dir, by their paths from it.
func readTree(dir string) (map[string][]byte, error) {
	files := map[string][]byte{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[name], err = os.ReadFile(filepath.Join(dir, name))
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return files, err
}

func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}
