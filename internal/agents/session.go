package agents

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/google/uuid"
)

// Session is a conversation on this machine's disk.
type Session struct {
	ID string
	// Path is its main transcript. It is empty for an agent with a database.
	Path string
	// Fork is set if another run has the same session, in a database that both will be copied to.
	Fork bool
}

// Transcript is one file of a session.
type Transcript struct {
	Session string
	// Name is the end of its Path, from the directory of the project's sessions.
	Path, Name string
	// Worktree names the one that the session works in, if any.
	Worktree string
	Info     fs.FileInfo
}

var sessionID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// TranscriptDir returns where the agent will look for its sessions. It is not for an agent with a database.
func (l *Launch) TranscriptDir() string {
	dir, _ := l.agent.transcripts(l, l.dirOf(l.worktree))
	return dir
}

// Transcripts returns those of this project and of its worktrees. Some may be other projects'.
func (l *Launch) Transcripts() (files []Transcript) {
	if l.agent.transcripts == nil {
		return nil
	}
	for _, worktree := range l.worktrees() {
		dir, patterns := l.agent.transcripts(l, l.dirOf(worktree))
		for _, pattern := range patterns {
			names, _ := fs.Glob(os.DirFS(dir), pattern) // the patterns are well formed
			for _, name := range names {
				path := filepath.Join(dir, name)
				if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
					if id := sessionOf(name, path); id != "" {
						files = append(files, Transcript{Session: id, Path: path, Name: name, Worktree: worktree, Info: info})
					}
				}
			}
		}
	}
	return files
}

// sessionOf finds the id in a file's name, or else in its first record.
func sessionOf(name, path string) string {
	if id := sessionID.FindString(name); id != "" || !strings.Contains(filepath.Ext(name), ".json") {
		return id
	}
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, 256))
	return string(sessionID.Find(start))
}

// NamesSessions reports whether the agent's requests say which session they belong to.
func (l *Launch) NamesSessions() bool { return l.agent.read != nil }

// MeantToEnd reports whether an agent that exited with 0 in mid-task was told to by its user.
func (l *Launch) MeantToEnd(s Session) bool {
	if l.agent.meantToEnd == nil {
		return false
	}
	records := strings.Split(readText(s.Path), "\n")
	slices.Reverse(records)
	return l.agent.meantToEnd(l, records)
}

// Move says how a transcript differs from the one that was saved.
type Move struct {
	FromID, ToID   string
	FromDir, ToDir string
}

// Name returns a transcript's new name.
func (m Move) Name(name string) string {
	name = strings.ReplaceAll(name, m.FromID, m.ToID)
	// Gemini CLI's hold only the start of the id.
	const short = 8
	return strings.Replace(name, "-"+m.FromID[:min(short, len(m.FromID))]+".json", "-"+m.ToID[:min(short, len(m.ToID))]+".json", 1)
}

// Content returns a transcript's new content. Of the directory, only the records
// that agents find a session by are changed: the rest is what the model was shown.
func (m Move) Content(content []byte) []byte {
	from, to := strings.TrimSuffix(plainQuote(m.FromDir), `"`), strings.TrimSuffix(plainQuote(m.ToDir), `"`)
	pairs := []string{`"` + m.FromID + `"`, `"` + m.ToID + `"`}
	for _, key := range []string{`"cwd":`, `"originalCwd":`, `"preEnterOriginalCwd":`, `"worktreePath":`, `"runtime_workspace_roots":[`} {
		pairs = append(pairs, key+from+`"`, key+to+`"`, key+from+"/", key+to+"/")
	}
	return []byte(strings.NewReplacer(pairs...).Replace(string(content)))
}

// plainQuote escapes no more than the agents do.
func plainQuote(s string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s) + `"`
}

// slug names a directory as Claude Code and Qwen Code do, with a dash for each UTF-16 unit that is no letter or digit.
func slug(dir string) string {
	var name []byte
	for _, unit := range utf16.Encode([]rune(dir)) {
		if lower := unit | 0x20; (lower < 'a' || lower > 'z') && (unit < '0' || unit > '9') {
			unit = '-'
		}
		name = append(name, byte(unit))
	}
	return string(name)
}

// resumeByID is for the agents that take --resume.
func resumeByID(l *Launch, s Session) {
	l.line.drop("--session-id")
	l.line.add("--resume", s.ID)
}

// beginWithID is for the agents that take --session-id.
func beginWithID(l *Launch) string {
	if !l.line.has("--session-id") {
		l.line.add("--session-id", uuid.NewString())
	}
	return l.line.value("--session-id")
}
