package run

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/run/journal"
	"agent-sidecar/internal/run/price"
)

// Load reads a run's whole journal. Attempts that had no price when they were made get
// one from prices. After an error the history holds what was read before it.
func Load(ctx context.Context, from Source, prices *price.List, observers ...Observer) (*History, error) {
	l := loader{new(History), prices, observers}
	err := journal.Read(ctx, from, l)
	if err == nil {
		l.Undo = nil // a summary may have brought it, and the history wants them all
		err = l.addUndos(ctx, from)
	}
	l.Damaged = l.Damaged || err != nil
	return l.History, err
}

// LoadLast reads the newest summary and what follows it, at a cost that does not grow with the run. The state
// is whole but for the latest undos, and the history may be only that of the tail. A summary has no
// attempts to price anew, so it reads all if prices has a price that was lacking, or needsCost and any is.
func LoadLast(ctx context.Context, from Source, prices *price.List, needsCost bool) (*History, error) {
	l := loader{History: new(History), prices: prices}
	err := journal.ReadTail(ctx, from, l, func(summary []byte) (ok bool) {
		if l.State, ok = decodeSummary(summary); ok {
			l.keepPod()
			l.keepSteps()
		}
		return ok
	})
	if err == nil && (needsCost && len(l.Totals.Unpriced) > 0 || l.Totals.repricedBy(prices)) {
		return Load(ctx, from, prices)
	}
	return l.History, err
}

// repricedBy reports whether the list has a price that the bill lacked.
func (b Bill) repricedBy(prices *price.List) bool {
	return slices.ContainsFunc(slices.Concat(b.Unpriced, b.Dearest), func(model string) bool {
		own, _ := prices.Knows("", model)
		return own
	})
}

func decodeSummary(summary []byte) (s State, ok bool) {
	if json.Unmarshal(summary, &s) != nil || s.Pod == nil || !s.Known.Valid() || !s.Saved.Valid() || !s.Invocations.valid() ||
		slices.Contains(s.Open, nil) || slices.Contains(s.Interrupted, nil) || slices.Contains(s.Marks, nil) || slices.Contains(s.InFlight, nil) {
		return State{}, false
	}
	return s, true
}

// A loader folds what a journal holds.
type loader struct {
	*History
	prices    *price.List
	observers []Observer
}

// An Observer keeps what a history does not, such as the conversation.
type Observer interface {
	// Observe is given each event of the journal once h has folded it.
	Observe(h *History, e Event)
}

func (l loader) Entry(claim uint64, e Event) {
	if e.Start != nil {
		e.Start.Claim = claim
	}
	if a := cmp.Or(e.Attempt, e.Sending); a != nil {
		a.reprice(l.prices)
	}
	if l.Apply(e); !e.Time.IsZero() {
		for _, o := range l.observers {
			o.Observe(l.History, e)
		}
	}
}

func (l loader) Gap() { l.Apply(Event{Gap: true}) }

// Summary is needed only if it knows of more events than were read.
func (l loader) Summary(summary []byte) {
	events := int(gjson.GetBytes(summary, "events").Int())
	if events < l.Events || events == l.Events && !l.Lost {
		return
	}
	if s, ok := decodeSummary(summary); ok && events > l.Events {
		l.takeOver(s)
	} else if ok {
		l.Lost = s.Lost // what was damaged had been written twice
	}
}
