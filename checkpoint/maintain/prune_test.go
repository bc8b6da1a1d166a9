package maintain

import (
	"slices"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
)

func TestRetentionKeepsTheLastAndOneAnHour(t *testing.T) {
	now := time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
	var records []*checkpoint.Record
	// Every 20 minutes for 30 hours; only those at 20 past are clean.
	for i := range 90 {
		at := now.Add(time.Duration(i-90) * 20 * time.Minute)
		records = append(records, &checkpoint.Record{Generation: checkpoint.Generation{Number: uint64(i + 1), Time: at, Clean: at.Minute() == 20}})
	}
	numbers := func(r Retention) (list []uint64) {
		kept, _ := r.split(records, nil, now)
		for _, c := range kept {
			list = append(list, c.Number)
		}
		return list
	}
	want := func(r Retention, kept ...uint64) {
		t.Helper()
		if got := numbers(r); !slices.Equal(got, kept) {
			t.Errorf("%+v kept %v, want %v", r, got, kept)
		}
	}
	want(Retention{KeepLast: 4, KeepHourly: 3 * time.Hour}, 1, 83, 86, 87, 88, 89, 90)
	if got := numbers(Retention{KeepLast: DefaultKeepLast, KeepHourly: DefaultKeepHourly}); len(got) != 1+20+17 {
		t.Errorf("kept %v", got)
	}
	if got := numbers(Retention{KeepAll: true}); len(got) != 90 {
		t.Errorf("kept %v", got)
	}
	want(Retention{}, 1, 90)
}
