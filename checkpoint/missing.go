package checkpoint

import (
	"slices"
	"strings"

	"agent-sidecar/checkpoint/internal/tree"
)

// maxMissing bounds [RestoreResult.Missing].
const maxMissing = 100

// A MissingPath is a path that a restore lacks, or does not have as it last was.
type MissingPath struct {
	Path string `json:"path"`
	// Reason is "stale" for a path that was unreadable and has its last good
	// content, "unstable", or else why the path was left out, as in [Entry].
	Reason string `json:"reason"`
}

// missingReasons has the gravest first.
var missingReasons = [...]string{"unreadable", "stale", "unstable", "credential", "cache", "excluded", "git-ignored", "special", "other"}

// missingPaths returns the first few, and counts them all. Git's locks and the sidecar's own directories are no loss.
func (f rootTrees) missingPaths() (first []MissingPath, count int64) {
	var byReason [len(missingReasons)][]MissingPath
	for path, n := range f.paths {
		reason := missingReason(n)
		if i := slices.Index(missingReasons[:], reason); i >= 0 && !strings.HasPrefix(path, ConversationRoot+"/") {
			if count++; len(byReason[i]) < maxMissing {
				byReason[i] = append(byReason[i], MissingPath{path, reason})
			}
		}
	}
	first = append([]MissingPath{}, slices.Concat(byReason[:]...)...)
	return first[:min(len(first), maxMissing)], count
}

// missingReason is empty for nil, and for a node that is whole.
func missingReason(n *tree.Node) string {
	switch {
	case n == nil:
	case n.Kind == tree.LeftOut:
		return n.Reason.String()
	case n.Flags&tree.Unreadable != 0:
		return "stale"
	case n.Flags&tree.Unstable != 0:
		return "unstable"
	}
	return ""
}
