package undo

import (
	"slices"
	"strings"

	"agent-sidecar/checkpoint"
)

// gitDirOf returns the git directory that an edit is in, or makes or removes, or "". A .git that is a file is like any other.
func gitDirOf(e checkpoint.Edit) string {
	before, rest, found := strings.Cut("/"+e.Path+"/", "/.git/")
	if !found || rest == "" && !e.AddsDirectory() && !e.Reversed().AddsDirectory() {
		return ""
	}
	return (before + "/.git")[1:]
}

// pickGit returns the edits to make to the files, to git's directories, or to both. A repository that was
// removed or moved goes with the files. leftRefs is whether one that stays has other refs than it would have had.
func pickGit(edits []checkpoint.Edit, files, git bool) (picked []checkpoint.Edit, leftRefs bool) {
	var repositories []checkpoint.Edit
	for _, e := range edits {
		if gitDirOf(e) == e.Path {
			repositories = append(repositories, e)
		}
	}
	whole, withFiles := map[string]bool{}, map[string]bool{"": true}
	for _, e := range repositories {
		whole[e.Path], withFiles[e.Path] = true, e.AddsDirectory() || slices.ContainsFunc(repositories, e.MovesTo)
	}
	for _, e := range edits {
		switch dir := gitDirOf(e); {
		case withFiles[dir] && files, !withFiles[dir] && git && (whole[dir] || !e.Removes() || !strings.Contains(e.Path[len(dir):], "/objects/")):
			// Objects stay, as after 'git reset', since a later commit of the user's may need them.
			picked = append(picked, e)
		case !withFiles[dir] && !git:
			inside := e.Path[len(dir):]
			leftRefs = leftRefs || strings.Contains(inside, "/refs/") || strings.HasSuffix(inside, "HEAD") && !strings.HasSuffix(inside, "FETCH_HEAD")
		}
	}
	return picked, leftRefs
}

// Commits says what an undo leaves in git.
type Commits struct {
	// Inside is set if the steps changed the refs of a repository in the workspace, which --git takes back.
	Inside bool
	// Was is the head before the steps, and Now the present one. Both are zero if they are the same.
	Was, Now checkpoint.Source
	// Others is set if the head has also moved outside the undone steps.
	Others bool
}

// Command returns git's own way to put the head back, which leaves the files alone, or "".
func (c Commits) Command(quote func(string) string) string {
	switch {
	case c.Was.Workspace == "" || c.Was.Commit == "" && c.Now.Branch != c.Was.Branch:
		return ""
	case c.Was.Commit == "":
		return "git update-ref -d HEAD"
	case c.Was.Branch == c.Now.Branch:
		return "git reset " + c.Was.Commit[:12]
	case c.Was.Branch == "":
		return "git update-ref --no-deref HEAD " + c.Was.Commit[:12] + " && git reset"
	}
	return "git symbolic-ref HEAD " + quote(c.Was.Branch) + " && git reset " + c.Was.Commit[:12]
}

func sameHead(a, b checkpoint.Source) bool { return a.Branch == b.Branch && a.Commit == b.Commit }
