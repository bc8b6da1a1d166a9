package report_test

import (
	"math"
	"testing"

	"agent-sidecar/internal/report"
	"agent-sidecar/internal/testkit/storedrun"
)

func TestThePartsOfABillAddUp(t *testing.T) {
	r := load(t, storedrun.Sample(t).Run, report.Options{})
	s := r.Spending
	var models, conversations float64
	for _, share := range r.ByModel {
		models += share.Priced
	}
	for _, share := range r.ByConversation {
		conversations += share.Priced
	}
	for _, sum := range []float64{s.Input + s.CacheWrites + s.CacheReads + s.Output + s.ServerTools + s.Discarded, models, conversations} {
		if math.Abs(sum-*r.Cost) > 1e-8 || s.Discarded != *r.Recoveries.Cost || s.Discarded == 0 {
			t.Errorf("%v of %v: %+v", sum, *r.Cost, s)
		}
	}
}
