package checkpoint

import (
	"strings"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
)

// fewFiles is how many may always go without it being a mass deletion.
const fewFiles = 4

// A MassDeletion says that most of the workspace's files have gone.
type MassDeletion struct {
	// Before is the generation that still has them. It is pinned.
	Before                  uint64
	FilesBefore, FilesAfter int64
}

// DeletedMostOf reports whether s is the far side of a mass deletion from an earlier snapshot.
func (s *Snapshot) DeletedMostOf(before *Snapshot) bool { return deletedMost(before.trees, s.trees) }

// deletedMost reports whether after lacks over half of the workspace's files in
// before, or over half of those outside git's own directories, which can be the
// larger part. A file that has only moved is not lacking.
func deletedMost(before, after rootTrees) bool {
	old, now := before.tree(""), after.tree("")
	var removed []string
	diffDirectory("", old, now, func(c Change) {
		if c.Change == "removed" && c.Type != "dir" {
			removed = append(removed, c.Path)
		}
	})
	if len(removed) <= fewFiles {
		return false
	}
	// No count need go further than it takes to tell that most files are left.
	var all, gone fileCount
	enough := 2 * len(removed)
	if all.outsideGit = countFiles(old, enough, false); all.outsideGit == enough {
		return false
	}
	all.files = countFiles(old, enough, true)
	moved := map[pack.Hash]int{}
	diffDirectory("", old, now, func(c Change) {
		if c.Change == "added" && c.Type != "dir" {
			moved[firstChunk(now.Find(c.Path))]++
		}
	})
	for _, path := range removed {
		if h := firstChunk(old.Find(path)); moved[h] > 0 {
			moved[h]--
		} else {
			gone.add(path)
		}
	}
	most := func(gone, all int) bool { return gone > fewFiles && 2*gone > all }
	return most(gone.files, all.files) || most(gone.outsideGit, all.outsideGit)
}

// countFiles counts the files and links below dir, up to limit.
func countFiles(dir *tree.Node, limit int, inGitToo bool) (count int) {
	for _, n := range dir.Children {
		switch {
		case count == limit:
			return count
		case n.Kind == tree.File || n.Kind == tree.Symlink:
			count++
		case inGitToo || n.Name != ".git":
			count += countFiles(n, limit-count, inGitToo)
		}
	}
	return count
}

type fileCount struct{ files, outsideGit int }

func (c *fileCount) add(path string) {
	if c.files++; !strings.HasPrefix(path, ".git/") && !strings.Contains(path, "/.git/") {
		c.outsideGit++
	}
}

func firstChunk(n *tree.Node) (h pack.Hash) {
	if len(n.Chunks) > 0 {
		h = n.Chunks[0]
	}
	return h
}
