package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run"
)

const (
	// These keep a page small enough to attach to a ticket.
	maxStepDiff  = 256 << 10
	maxRunDiff   = 4 << 20
	maxPageDiff  = 16 << 20
	maxPathsEach = 5000
	maxPaths     = 100_000

	reflog    = ".git/logs/HEAD"
	maxReflog = 16 << 20
)

// A Commit is one that git's reflog gained during the run.
type Commit struct {
	Hash    string `json:"hash"`
	Subject string `json:"subject"`
}

// A span is the changes that lead from one generation to another.
type span struct {
	before, after uint64
	changes       []Change
}

// addChanges sorts the steps' changes by the newest generation's ignore rules, and finds the run's commits.
func (r *Report) addChanges(ctx context.Context, stored *checkpoint.Run) (err error) {
	r.stored, r.Commits = stored, []Commit{}
	var changes []Change
	for i := range r.Steps {
		if s := &r.Steps[i]; s.before != 0 && len(s.changes) > 0 {
			r.whole.before = min(s.before, cmp.Or(r.whole.before, s.before))
			r.whole.after = max(r.whole.after, s.after)
			changes = append(changes, s.changes...)
		}
	}
	if n := len(r.Generations); n > 0 {
		r.whole.after = max(r.whole.after, r.Generations[n-1].Number)
	}
	r.folds = run.Folds(ctx, r.differ.files, r.whole.after)
	for i := range r.Steps {
		r.listChanges(&r.Steps[i])
	}
	if r.whole.before != 0 {
		r.Commits, err = r.commitsIn(ctx, span{r.whole.before, r.whole.after, changes}, r.Started)
	}
	return err
}

// ownFirst puts what is folded away last, and returns how many changes come before that.
func (r *Report) ownFirst(changes []Change) (sorted []Change, own int) {
	var folded []Change
	for _, c := range changes {
		if r.folds(c.Path) {
			folded = append(folded, c)
		} else {
			sorted = append(sorted, c)
		}
	}
	return append(sorted, folded...), len(sorted)
}

func (r *Report) listChanges(s *Step) {
	var own int
	s.changes, own = r.ownFirst(s.changes)
	s.Changed, s.Folded = make([]string, len(s.changes)), len(s.changes)-own
	for i, c := range s.changes {
		s.Changed[i] = r.differ.secrets.Path(c.Path)
	}
}

// commitsIn reads the reflogs of the workspace's repository, and of those within it that have changed.
// Where retention has taken the earlier generation, it goes by when the span began.
func (r *Report) commitsIn(ctx context.Context, s span, began time.Time) ([]Commit, error) {
	commits, logs := []Commit{}, []string{reflog}
	for _, c := range s.changes {
		if strings.HasSuffix(c.Path, "/"+reflog) && !slices.Contains(logs, c.Path) {
			logs = append(logs, c.Path)
		}
	}
	for _, log := range logs {
		_, before, errBefore := r.differ.files.Read(ctx, s.before, log, maxReflog)
		_, after, errAfter := r.differ.files.Read(ctx, s.after, log, maxReflog)
		if err := errors.Join(unlessGone(errBefore), unlessGone(errAfter)); err != nil {
			return nil, err
		}
		old := map[string]bool{}
		for line := range strings.Lines(string(before)) {
			old[line] = true
		}
		for line := range strings.Lines(string(after)) {
			who, message, _ := strings.Cut(strings.TrimSpace(line), "\t")
			action, subject, _ := strings.Cut(message, ": ")
			action, _, _ = strings.Cut(action, " ")
			makes := slices.Contains([]string{"commit", "cherry-pick", "revert", "am"}, action) || strings.HasPrefix(subject, "Merge made by")
			fields := strings.Fields(who) // the two hashes, the committer, the time and its zone
			if !makes || old[line] || len(fields) < 4 {
				continue
			}
			if at, _ := strconv.ParseInt(fields[len(fields)-2], 10, 64); errBefore == nil || at >= began.Unix() {
				commits = append(commits, Commit{fields[1], r.differ.secrets.Text(subject)})
			}
		}
	}
	return commits, nil
}

// allChanges compares two generations, where the journal's list of paths will not do. It returns false if one is gone.
func (r *Report) allChanges(ctx context.Context, s span) (changes []Change, kept bool, _ error) {
	all, err := r.stored.Diff(ctx, s.before, s.after)
	for one := range slices.Chunk(all, 1) {
		var g run.Generation
		g.SetChanges(one, 0, nil)
		changes = append(changes, g.Changes...)
	}
	return changes, err == nil, unlessGone(err)
}

// AddDiffs gives the run its whole diff, and the steps theirs. Where there is no room for all, the newest get theirs.
func (r *Report) AddDiffs(ctx context.Context) error {
	room, paths := maxPageDiff, 0
	touched, unlisted := map[string]bool{}, false
	for i := range slices.Backward(r.Steps) {
		s := &r.Steps[i]
		limit := min(room, maxStepDiff)
		if paths += len(s.changes); paths > maxPaths {
			limit = 0
		}
		size, err := r.AddDiff(ctx, s, limit)
		if err != nil {
			return err
		}
		room, paths, unlisted = room-size, paths+max(len(s.changes)-500, 0), unlisted || s.MoreChanged > 0
		for _, c := range s.changes {
			touched[c.Path] = true
		}
	}
	if r.whole.before == 0 {
		return nil
	}
	changes, kept, err := r.allChanges(ctx, r.whole)
	if !kept {
		r.DiffOmitted = fmt.Sprintf("checkpoint %d or %d is no longer kept", r.whole.before, r.whole.after)
		return err
	}
	// What no step changed is not the run's.
	r.whole.changes, _ = r.ownFirst(slices.DeleteFunc(changes, func(c Change) bool { return run.InGit(c.Path) || !unlisted && !touched[c.Path] }))
	hint := fmt.Sprintf("sidecar checkpoint diff --patch %d %d", r.whole.before, r.whole.after)
	if more := len(r.whole.changes) - maxPathsEach; more > 0 {
		r.whole.changes, r.DiffOmitted = r.whole.changes[:maxPathsEach], fmt.Sprintf("%s more did not fit; see %s", plain.Count(more, "path"), hint)
	}
	r.Diff, _, err = r.patches(ctx, r.whole, maxRunDiff, hint)
	return err
}

// AddDiff gives a step its commits, and the patches of its changes until they hold limit bytes. It returns their size.
func (r *Report) AddDiff(ctx context.Context, s *Step, limit int) (size int, err error) {
	if s.MoreChanged > 0 && s.before != 0 && limit > 0 {
		changes, kept, err := r.allChanges(ctx, s.span)
		if err != nil {
			return 0, err
		} else if kept {
			changes, _ = r.ownFirst(changes)
			s.changes, s.MoreChanged = changes[:min(len(changes), maxPathsEach)], max(len(changes)-maxPathsEach, 0)
			r.listChanges(s)
		}
	}
	if s.MoreChanged > 0 || slices.ContainsFunc(s.changes, func(c Change) bool { return strings.HasSuffix(c.Path, reflog) }) {
		if s.Commits, err = r.commitsIn(ctx, s.span, s.Released); err != nil {
			return 0, err
		}
	}
	s.Diff, size, err = r.patches(ctx, s.span, limit, fmt.Sprint("sidecar report --step ", s.Step))
	return size, err
}

// patches leaves out git's own files. hint is the command that has room for all.
func (r *Report) patches(ctx context.Context, s span, limit int, hint string) (patches []Patch, size int, err error) {
	removed := map[contentSum]string{}
	for _, c := range s.changes {
		if run.InGit(c.Path) {
			continue
		}
		p := r.differ.named(c)
		if size < limit {
			if p, err = r.differ.Patch(ctx, s.before, s.after, c); err != nil {
				return nil, size, err
			}
		}
		// JSON would make one character of all the bytes that are not UTF-8.
		if p.Hunks = inert(p.Hunks); size >= limit || len(p.Hunks) > limit-size {
			p.Hunks, p.Omitted = "", "there is no room for it here; see "+hint
		}
		if p.Ignored = r.folds(c.Path); c.Change == "removed" && p.sum != (contentSum{}) {
			removed[p.sum] = p.Path
		}
		patches, size = append(patches, p), size+len(p.Hunks)
	}
	for i, p := range patches {
		if p.Change.Change == "added" {
			patches[i].RenamedFrom = removed[p.sum]
			delete(removed, p.sum)
		}
	}
	return patches, size, nil
}
