package handoff

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"agent-sidecar/checkpoint"
)

// A relocation cuts the ties of a restored workspace to the directory that it was saved in,
// so that nothing done in the one reaches the other.
type relocation struct {
	was    checkpoint.Source
	now    string
	isFork bool
	// notes say what the user and the model should know.
	notes []string
}

func (r *relocation) notef(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// moved returns the new place of a path in the old workspace.
func (r *relocation) moved(old string) (string, bool) {
	rel, err := filepath.Rel(r.was.Workspace, old)
	return filepath.Join(r.now, rel), err == nil && filepath.IsLocal(rel)
}

func (r *relocation) run(ctx context.Context, entries []checkpoint.Entry) error {
	root, err := os.OpenRoot(r.now)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, e := range entries {
		if path.IsAbs(e.Path) || e.Type == "dir" || e.Type == "left_out" {
			continue
		}
		if err := r.fit(ctx, root, e); err != nil && !errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("part %q from %q: %w", e.Path, r.was.Workspace, err)
		}
	}
	if _, err := root.Lstat(".git"); err == nil {
		return nil
	}
	switch here := checkpoint.FindRepository(r.now); {
	case r.isFork && here.Common != "" && here.Common == checkpoint.FindRepository(r.was.Workspace).Common:
		r.notef("This directory lies in the first run's git repository, so it got an empty one of its own.")
		return git(ctx, r.now, "init", "-q")
	case here.Common == "" && r.was.Commit != "":
		r.notef("The workspace was part of a git repository that lay above it. Its commits are not here.")
	}
	return nil
}

func (r *relocation) fit(ctx context.Context, root *os.Root, e checkpoint.Entry) error {
	inGit := strings.Contains("/"+e.Path, "/.git/")
	switch name := path.Base(e.Path); {
	case name == ".git":
		return r.fitRepository(ctx, root, e.Path)
	case e.Type == "symlink":
		if target, ok := r.moved(e.Target); ok {
			return errors.Join(root.Remove(e.Path), root.Symlink(target, e.Path))
		}
	case name == "pyvenv.cfg":
		r.notef("The Python environment %q was made in %q. Its programs and editable installs still use the files there, so make it anew before you use it.", path.Dir(e.Path), r.was.Workspace)
	case inGit && name == "gitdir" && path.Base(path.Dir(path.Dir(e.Path))) == "worktrees":
		content, err := root.ReadFile(e.Path)
		if err != nil {
			return err
		}
		old := strings.TrimSpace(string(content))
		if !filepath.IsAbs(old) {
			old = filepath.Join(r.was.Workspace, path.Dir(e.Path), old)
		}
		if target, ok := r.moved(old); ok {
			return root.WriteFile(e.Path, []byte(target+"\n"), 0o644)
		}
		return root.RemoveAll(path.Dir(e.Path)) // That work tree is the original's.
	case inGit && strings.HasPrefix(name, "config"):
		content, err := root.ReadFile(e.Path)
		if old := "worktree = " + r.was.Workspace; err == nil && strings.Contains(string(content), old) {
			return root.WriteFile(e.Path, []byte(strings.ReplaceAll(string(content), old, "worktree = "+r.now)), 0o600)
		}
		return err
	}
	return nil
}

// fitRepository deals with a .git that only points to the repository, as a worktree's or a submodule's does.
func (r *relocation) fitRepository(ctx context.Context, root *os.Root, dotGit string) error {
	top := filepath.Join(r.now, path.Dir(dotGit))
	if !checkpoint.RepositoryAt(top, top).Outside(r.now) {
		return nil
	}
	old := checkpoint.RepositoryAt(top, filepath.Join(r.was.Workspace, path.Dir(dotGit)))
	if dir, ok := r.moved(old.Dir); ok {
		return errors.Join(root.Remove(dotGit), root.WriteFile(dotGit, []byte("gitdir: "+dir+"\n"), 0o644))
	}
	if _, err := os.Stat(filepath.Join(old.Common, "objects")); err != nil {
		r.notef("The git repository of %q was in %q, outside the workspace. It is not on this machine, so git will not work there.", path.Dir(dotGit), old.Common)
		return nil //nolint:nilerr // the files are of use without it
	}
	head := checkpoint.SourceOf(filepath.Join(r.was.Workspace, path.Dir(dotGit)))
	rewinds := dotGit == ".git" && r.was.Commit != "" && (head.Commit != r.was.Commit || head.Branch != r.was.Branch)
	if err := errors.Join(root.Remove(dotGit), root.Mkdir(dotGit, 0o777)); err != nil {
		return err
	}
	r.notef("The git repository of %q was in %q. It now has a copy of its own, so commits made here stay here.", path.Dir(dotGit), old.Common)
	return copyRepository(ctx, old, r.was, rewinds)
}

// sharedByWorkTrees are the parts of a repository that no single work tree owns.
var sharedByWorkTrees = []string{"objects", "refs", "packed-refs", "reftable", "config", "hooks", "info", "lfs", "shallow"}

// copyRepository fills the empty .git in old.Top. With rewinds it gets this head, and none of the original's present state.
func copyRepository(ctx context.Context, old checkpoint.Repository, head checkpoint.Source, rewinds bool) error {
	for i, dir := range []string{old.Common, old.Dir} {
		entries, err := os.ReadDir(dir)
		for _, entry := range entries {
			name := entry.Name()
			shared := slices.Contains(sharedByWorkTrees, name)
			own := !shared && !slices.Contains([]string{"commondir", "gitdir", "locked", "worktrees", "modules", "config.worktree"}, name) && !strings.HasSuffix(name, ".lock")
			if err == nil && (i == 0 && shared || i == 1 && own && (!rewinds || name == "HEAD")) {
				err = copyTree(ctx, filepath.Join(dir, name), filepath.Join(old.Top, ".git", name))
			}
		}
		if err != nil {
			return fmt.Errorf("copy the repository: %v", err) //nolint:errorlint // a file that has gone must not pass for no work to do
		}
	}
	// The first two name the file, since git would follow the work tree that it gives.
	config := filepath.Join(old.Top, ".git", "config")
	commands := [][]string{{"config", "-f", config, "core.worktree", ".."}, {"config", "-f", config, "core.bare", "false"}}
	switch {
	case rewinds && head.Branch != "":
		commands = append(commands, []string{"symbolic-ref", "HEAD", head.Branch}, []string{"update-ref", "HEAD", head.Commit}, []string{"read-tree", "HEAD"})
	case rewinds:
		commands = append(commands, []string{"update-ref", "--no-deref", "HEAD", head.Commit}, []string{"read-tree", "HEAD"})
	}
	for _, args := range commands {
		dir := old.Top
		if args[0] == "config" {
			dir = "/"
		}
		if err := git(ctx, dir, args...); err != nil {
			return err
		}
	}
	return nil
}

// git runs none of the repository's own programs, and heeds no variable that names another repository.
func git(ctx context.Context, dir string, args ...string) error {
	cmd := exec.CommandContext(ctx, "git", append([]string{"-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"}, args...)...)
	cmd.Dir, cmd.Env = dir, slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "GIT_") })
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("git %s: %w: %.300q", args[0], err, out)
	}
	return nil
}

// UnsavedRepository warns of commits that no checkpoint of the workspace will hold, or returns "".
func UnsavedRepository(workspace string) string {
	repository := checkpoint.FindRepository(workspace)
	if !repository.Outside(workspace) {
		return ""
	}
	return fmt.Sprintf("git keeps this directory's commits in %q, which is not saved; on another machine, a restore has the files and not the commits", repository.Common)
}
