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
	var removed []string
	var content []pack.Hash // of those
	added := map[pack.Hash]int{}
	top := before.tree("")
	if top == nil {
		return false
	}
	tree.Compare("", top, after.tree(""), func(path string, old, now *tree.Node) bool {
		diffEntry(path, old, now, func(c Change) {
			if c.Change == "removed" && old.Kind != tree.Dir {
				removed, content = append(removed, path), append(content, firstChunk(old))
			} else if c.Change == "added" && now.Kind != tree.Dir {
				added[firstChunk(now)]++
			}
		})
		return true
	})
	var gone, goneOutsideGit int
	for i, path := range removed {
		if added[content[i]]--; added[content[i]] >= 0 {
			continue
		}
		if gone++; !strings.Contains("/"+path, "/.git/") {
			goneOutsideGit++
		}
	}
	// No count need go further than it takes to tell that most files are left.
	most := func(gone int, inGitToo bool) bool {
		return gone > fewFiles && countFiles(top, 2*gone, inGitToo) < 2*gone
	}
	return most(gone, true) || most(goneOutsideGit, false)
}

// countFiles counts the files and links below dir, up to limit.
func countFiles(dir *tree.Node, limit int, inGitToo bool) (count int) {
	for _, n := range dir.Children() {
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

func firstChunk(n *tree.Node) (h pack.Hash) {
	if len(n.Chunks) > 0 {
		h = n.Chunks[0]
	}
	return h
}
