package coordinator

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"agent-sidecar/checkpoint"
)

// Losses say how a restored workspace differs from the one that the last pod had.
type Losses struct {
	// Abrupt is whether that pod died, or stopped without saving all its work.
	Abrupt bool `json:"abrupt,omitempty"`
	// Damaged are the newer generations that could not be restored.
	Damaged []uint64 `json:"damaged_generations,omitempty"`
	// RolledBack is whether a newer generation was passed over, and Undone are the steps whose changes went with it.
	RolledBack bool  `json:"rolled_back,omitempty"`
	Undone     []int `json:"undone_steps,omitempty"`
	// Unclean is whether something may have been writing during the read, and Unfinished are the steps that were running.
	Unclean    bool  `json:"unclean,omitempty"`
	Unfinished []int `json:"unfinished_steps,omitempty"`
	// Missing are the first of the paths that are absent or out of date, and MissingCount counts them all.
	Missing      []checkpoint.MissingPath `json:"missing,omitempty"`
	MissingCount int64                    `json:"missing_count,omitempty"`
	// SkippedRoots hold saved paths, and are no longer among the extra roots.
	SkippedRoots []string `json:"skipped_roots,omitempty"`
	// Moved says, in sentences, what comes of the workspace being in another directory now.
	Moved []string `json:"moved,omitempty"`
}

// Lines explains the losses to a person or a model, a sentence or a path in
// each. Paths are quoted, so a line is safe to print. For nil there are none.
func (s *Losses) Lines() (lines []string) {
	if s == nil {
		return nil
	}
	add := func(when bool, format string, args ...any) {
		if when {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	add(len(s.Damaged) > 0, "Newer checkpoints are damaged (%s), so FINISHED WORK MAY BE LOST.", listNumbers("generation", s.Damaged))
	add(s.Abrupt, "The run was cut off without a complete final checkpoint, so whatever it did after this one is missing.")
	add(len(s.Undone) > 0, "The file changes of %s were rolled back. Effects outside the workspace were not.", listNumbers("step", s.Undone))
	add(s.RolledBack && len(s.Undone) == 0, "Later file changes were rolled back. Effects outside the workspace were not.")
	add(len(s.Unfinished) > 0, "The checkpoint was taken before the end of %s, whose file changes may be partial.", listNumbers("step", s.Unfinished))
	add(s.Unclean && len(s.Unfinished) == 0, "Something may have been writing while the checkpoint was taken, so its changes may be partial.")
	lines = append(lines, s.Moved...)
	for _, root := range s.SkippedRoots {
		add(true, "Not restored: what was saved under %q, which is not in --extra-roots.", root)
	}
	for _, missing := range s.Missing {
		add(true, "%s: %.300q", missingWords(missing.Reason), missing.Path)
	}
	more := s.MissingCount - int64(len(s.Missing))
	add(more > 0, "%d more paths are missing; 'sidecar checkpoint list --left-out' names them.", more)
	return lines
}

func missingWords(reason string) string {
	switch reason {
	case "unreadable":
		return "Missing, since it was unreadable"
	case "stale":
		return "An older version, since it had become unreadable"
	case "unstable":
		return "Possibly torn, since it was unstable while it was read"
	}
	return "Missing, since it was left out (" + reason + ")"
}

func listNumbers[N int | uint64](noun string, numbers []N) string {
	const most = 20
	var words []string
	for _, n := range numbers[:min(len(numbers), most)] {
		words = append(words, strconv.FormatUint(uint64(n), 10))
	}
	if len(numbers) > most {
		words = append(words, fmt.Sprintf("and %d more", len(numbers)-most))
	}
	if len(numbers) > 1 {
		noun += "s"
	}
	return noun + " " + strings.Join(words, ", ")
}

// LostWork reports whether more is lacking than the paths that the rules of a checkpoint leave out.
func (s *Losses) LostWork() bool {
	return s != nil && (s.Abrupt || s.RolledBack || len(s.Damaged)+len(s.Unfinished)+len(s.SkippedRoots) > 0 ||
		slices.ContainsFunc(s.Missing, func(missing checkpoint.MissingPath) bool {
			return missing.Reason == "unreadable" || missing.Reason == "stale"
		}))
}
