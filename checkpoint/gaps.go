package checkpoint

import (
	"slices"

	"agent-sidecar/checkpoint/internal/tree"
)

// maxGaps bounds [RestoreResult.Missing].
const maxGaps = 100

// A Gap is a path that a restore lacks, or does not have as it last was.
type Gap struct {
	Path string `json:"path"`
	// Reason is "stale" for a path that was unreadable and has its last good
	// content, "unstable", or else why the path was left out, as in [Entry].
	Reason string `json:"reason"`
}

// gapReasons has the gravest first.
var gapReasons = [...]string{"unreadable", "stale", "unstable", "credential", "cache", "excluded", "git-ignored", "special", "other"}

// gaps returns the first few, and counts them all. Git's locks and the sidecar's own directories are no loss.
func (f rootTrees) gaps() (first []Gap, count int64) {
	var byReason [len(gapReasons)][]Gap
	for _, root := range f {
		if root.path == ConversationRoot {
			continue
		}
		for path, n := range root.Paths(root.path) {
			var reason string
			switch {
			case n.Kind == tree.LeftOut:
				reason = n.Reason.String()
			case n.Flags&tree.Unreadable != 0:
				reason = "stale"
			case n.Flags&tree.Unstable != 0:
				reason = "unstable"
			}
			if i := slices.Index(gapReasons[:], reason); i >= 0 {
				if count++; len(byReason[i]) < maxGaps {
					byReason[i] = append(byReason[i], Gap{path, reason})
				}
			}
		}
	}
	first = append([]Gap{}, slices.Concat(byReason[:]...)...)
	return first[:min(len(first), maxGaps)], count
}
