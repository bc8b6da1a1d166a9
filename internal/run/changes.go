package run

import (
	"context"
	"path"
	"slices"
	"strings"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
)

const (
	maxChanges     = 500
	maxChangeBytes = 64 << 10
)

// SetChanges fills in the changes of a generation. more counts those that were
// left off the list already. transcripts are the paths that were declared as such.
func (g *Generation) SetChanges(changes []checkpoint.Change, more int, transcripts []string) {
	var gitInternals []Change
	for _, c := range changes {
		switch {
		case c.Type == "dir":
		case coordinator.IsTranscript(c.Path, transcripts):
			g.Transcript = true
		case c.Change == "time":
		case InGit(c.Path):
			gitInternals = append(gitInternals, Change{c.Path, c.Change})
		default:
			g.Changes = append(g.Changes, Change{c.Path, c.Change})
		}
	}
	// They come last, so that a commit does not crowd out the files that it was about.
	g.Changes, g.More = append(g.Changes, gitInternals...), more
	for i, size := 0, 0; i < len(g.Changes); i++ {
		if size += len(g.Changes[i].Path); i == maxChanges || size > maxChangeBytes {
			g.Changes, g.More = g.Changes[:i], more+len(g.Changes)-i
		}
	}
}

// changesWork reports whether more has changed in the workspace than transcripts and git's own files.
func changesWork(changes checkpoint.Changes) bool {
	var g Generation
	g.SetChanges(changes.First, changes.More, changes.Transcripts)
	return g.More > 0 || slices.ContainsFunc(g.Changes, func(c Change) bool { return !path.IsAbs(c.Path) && !InGit(c.Path) })
}

// InGit reports whether a file is one of git's own.
func InGit(file string) bool { return strings.Contains("/"+file, "/.git/") }

// Folds returns a test for the paths that are no part of a run's work: git's own, and those that a generation ignores.
func Folds(ctx context.Context, files *checkpoint.FileReader, generation uint64) func(file string) bool {
	ignores := files.Ignores(ctx, generation)
	return func(file string) bool {
		return InGit(file) || strings.Contains("/"+file, "/__pycache__/") || !path.IsAbs(file) && ignores(file)
	}
}
