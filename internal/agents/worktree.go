package agents

import (
	"os"
	"path/filepath"
	"strings"
)

const worktreeFlags = "-w --worktree"

// worktreesDir returns where the agent makes its git worktrees, or "" if it makes none.
func (l *Launch) worktreesDir() string {
	if !l.agent.makesWorktrees {
		return ""
	}
	dirs := projectDirs(l.Dir)
	return filepath.Join(dirs[len(dirs)-1], l.agent.home, "worktrees")
}

// NewWorktree returns the directory in which the command has a worktree made for its work, or "".
func (l *Launch) NewWorktree() string {
	if !l.line.has(worktreeFlags) {
		return ""
	}
	return l.worktreesDir()
}

// worktrees returns the names of those that the agent may work in. "" is the working directory itself.
func (l *Launch) worktrees() []string {
	// Where the run's session has to be guessed, those of other worktrees would only mislead.
	if !l.NamesSessions() && l.NewWorktree() == "" {
		return []string{l.worktree}
	}
	names := []string{""}
	entries, _ := os.ReadDir(l.worktreesDir())
	for _, entry := range entries {
		if entry.IsDir() && filepath.Join(l.worktreesDir(), entry.Name()) != l.Dir {
			names = append(names, entry.Name())
		}
	}
	return names
}

func (l *Launch) dirOf(worktree string) string {
	if worktree == "" {
		return l.Dir
	}
	return filepath.Join(l.worktreesDir(), worktree)
}

// EnterWorktree has the agent start in a worktree that it made before, if that is still there, and make no other.
func (l *Launch) EnterWorktree(name string) error {
	dir := l.dirOf(name)
	link := filepath.Join(dir, ".git")
	if name != filepath.Base(name) || l.hidden || !exists(link) {
		return nil
	}
	l.line.drop(worktreeFlags)
	l.worktree = name
	l.setenv("PWD", dir)
	// The two ends name each other by absolute paths, so in a copy git would commit to the original.
	admin := filepath.Join(l.worktreesDir(), "../../.git/worktrees", filepath.Base(strings.TrimSpace(readText(link))))
	if !exists(filepath.Join(admin, "gitdir")) || readText(link) == "gitdir: "+admin+"\n" {
		return nil
	}
	if err := os.WriteFile(link, []byte("gitdir: "+admin+"\n"), 0o600); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(admin, "gitdir"), []byte(link+"\n"), 0o600)
}
