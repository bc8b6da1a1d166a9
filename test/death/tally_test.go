//go:build interop

package death_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
)

// A tally sums up the finished steps that were not yet committed when a pod died.
type tally struct {
	mu   sync.Mutex
	rows map[string]row
}

type row struct {
	deaths, handedOver, steps int
	lost                      loss
	// most is the largest loss of one conversation at one death.
	most int
}

func (t *tally) add(s scenario, d death, next *pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rows == nil {
		t.rows = map[string]row{}
	}
	key := fmt.Sprintf("%s, %s", s, d)
	r, lost := t.rows[key], d.uncommitted(next)
	r.deaths++
	r.steps += sum(d.finished) - sum(d.pod.startedWith)
	r.lost = loss{r.lost.finished + lost.finished, r.lost.answered + lost.answered}
	for conversation, has := range next.startedWith {
		r.most = max(r.most, d.finished[conversation]-has)
	}
	if next.handedOver {
		r.handedOver++
	}
	t.rows[key] = r
}

func (t *tally) String() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "\n\tdeaths\thanded over\tsteps finished\tnot committed\tof those, already answered\tmost in a conversation")
	for _, key := range slices.Sorted(maps.Keys(t.rows)) {
		r := t.rows[key]
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%d\t%d\t%d\n", key, r.deaths, r.handedOver, r.steps, r.lost.finished, r.lost.answered, r.most)
	}
	_ = w.Flush()
	return text.String()
}
