package report

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/secret"
)

// Unreadable is the state of a listed run that could not be opened.
const Unreadable State = "unreadable"

// A Row is one run in a list. Its JSON form is a contract.
type Row struct {
	RunID  string    `json:"run_id"`
	State  State     `json:"state"`
	Cause  run.Cause `json:"cause"`
	Reason string    `json:"reason"`
	// Error is set, and the same as Reason, if the run could not be opened.
	Error   string            `json:"error,omitempty"`
	Started time.Time         `json:"started,omitzero"`
	Ended   time.Time         `json:"ended,omitzero"`
	Steps   int               `json:"steps"`
	Labels  map[string]string `json:"labels"`
	Usage

	totals run.Totals
}

// List describes the runs in a store, the oldest first, from one summary each. progress may be nil.
func List(ctx context.Context, store *checkpoint.Store, prices *price.List, progress checkpoint.Progress) ([]Row, error) {
	const parallelRuns = 24
	ids, err := store.RunIDs(ctx)
	if err != nil {
		return nil, err
	}
	rows := make([]Row, len(ids))
	var group errgroup.Group
	var done atomic.Int64
	group.SetLimit(parallelRuns)
	for i, id := range ids {
		group.Go(func() error {
			row := Row{RunID: id, Labels: map[string]string{}}
			stored, err := store.Run(id)
			if err == nil {
				err = row.read(ctx, stored, prices)
			}
			if err != nil {
				row.State, row.Reason, row.Usage = Unreadable, secret.StripURLs(err.Error()), Usage{}
				row.Error = row.Reason
			}
			if !errors.Is(err, checkpoint.ErrNotFound) {
				rows[i] = row
			}
			if n := done.Add(1); progress != nil {
				progress(n, int64(len(ids)))
			}
			return ctx.Err()
		})
	}
	err = group.Wait()
	rows = slices.DeleteFunc(rows, func(r Row) bool { return r.RunID == "" })
	slices.SortStableFunc(rows, func(a, b Row) int { return a.Started.Compare(b.Started) })
	return rows, err
}

// listedWhole spares each run the look for its bookmark, since most journals fit one page.
type listedWhole struct{ *checkpoint.Run }

func (l listedWhole) JournalTail(ctx context.Context) ([]checkpoint.JournalID, error) {
	return l.ListJournal(ctx)
}

func (r *Row) read(ctx context.Context, stored *checkpoint.Run, prices *price.List) error {
	h, err := run.LoadLast(ctx, listedWhole{stored}, prices, false)
	if err != nil {
		return err
	}
	if h.Pod == nil && (h.Lost || h.Damaged) {
		return errors.New("its journal is damaged")
	}
	if h.Pod == nil {
		info, err := stored.Info(ctx)
		if r.State, r.Reason = describeUnrecorded(info); r.State == Died {
			r.Cause = run.CauseSilent
		}
		r.Started, r.Ended = info.LastActive, later(info.LastActive, info.LastBeat)
		return err
	}
	var beat time.Time
	if h.Pod.Stop == nil {
		beats, err := stored.Heartbeats(ctx)
		if err != nil {
			return err
		}
		beat = beats[h.Pod.Claim]
	}
	live := time.Since(beat) < silence
	h.CountInFlight(live)
	pod := describePod(h.Pod, h.Verdict(live), beat)
	r.State, r.Cause, r.Reason, r.Started, r.Ended = pod.State, pod.Cause, pod.Reason, cmp.Or(h.Began, pod.Started), pod.Ended
	r.Steps, r.totals = h.Totals.Steps, h.Totals
	if h.Lost {
		r.totals.Estimated, r.Reason = true, r.Reason+"; part of its journal is lost, so its totals may be too low"
	}
	r.Usage = usageOf(r.totals.Bill)
	maps.Copy(r.Labels, h.Labels)
	return nil
}

// A Sum is the total of the runs that have something in common. Its JSON form is a contract.
type Sum struct {
	// Key is what they have in common. It is empty for the runs that lack a label.
	Key  string `json:"key"`
	Runs int    `json:"runs"`
	// Unknown counts those among them whose usage is not known at all.
	Unknown int `json:"unknown_runs"`
	Usage

	bill run.Bill
}

// SumBy totals runs by "model", "state", "day" or a label's key. An empty key gives one sum. Days are in order, and else the dearest comes first.
func SumBy(rows []Row, by string) []Sum {
	sums := map[string]*Sum{}
	for _, r := range rows {
		bills := map[string]run.Bill{r.key(by): r.totals.Bill}
		if by == "model" && len(r.totals.Models) > 0 {
			bills = r.totals.Models
		}
		for key, bill := range bills {
			s := cmp.Or(sums[key], &Sum{Key: key})
			if sums[key], s.Runs, s.bill = s, s.Runs+1, s.bill.Plus(bill); r.Cost == nil && len(r.Unpriced) == 0 {
				s.Unknown++
			}
		}
	}
	list := make([]Sum, 0, len(sums))
	for _, key := range slices.Sorted(maps.Keys(sums)) {
		s := sums[key]
		if s.Usage = usageOf(s.bill); s.Unknown > 0 {
			s.Cost = nil
		}
		list = append(list, *s)
	}
	if by != "day" {
		slices.SortStableFunc(list, func(a, b Sum) int { return cmp.Compare(b.Priced, a.Priced) })
	}
	return list
}

func (r *Row) key(by string) string {
	switch {
	case by == "state":
		return string(r.State)
	case by == "day" && !r.Started.IsZero():
		return r.Started.UTC().Format(time.DateOnly)
	case by == "model":
		return ""
	}
	return r.Labels[by]
}
