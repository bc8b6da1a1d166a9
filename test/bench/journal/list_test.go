//go:build interop

package journal_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/report"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/testkit/miniotest"
)

// BenchmarkListRuns lists 1,000 runs on MinIO, each with five objects in its journal.
func BenchmarkListRuns(b *testing.B) {
	const runs, objects = 1000, 5
	miniotest.Setenv(b)
	store, err := checkpoint.Open(b.Context(), miniotest.Start(b).NewBucket(b))
	if err != nil {
		b.Fatal(err)
	}
	var state run.State
	for _, e := range []run.Event{{Start: new(run.Start)}, {Attempt: &run.Attempt{Model: "m", Cost: new(1.0)}}, {Stop: new(run.Stop)}} {
		e.Time = time.Now()
		state.Apply(e)
	}
	summary, _ := json.Marshal(state)
	var group errgroup.Group
	group.SetLimit(16)
	for i := range runs * objects {
		group.Go(func() error {
			stored, err := store.Run(fmt.Sprint("run-", i/objects))
			if err == nil {
				_, err = stored.Repo().Put(b.Context(), "journal", fmt.Sprintf("%012d-%012d", 1, 1+i%objects), fmt.Appendf(nil, `{"version":1,"summary":%s}`+"\n", summary))
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		rows, err := report.List(b.Context(), store, new(price.List), nil)
		if err != nil || report.SumBy(rows, "")[0].Priced != runs {
			b.Fatal(len(rows), err)
		}
	}
}
