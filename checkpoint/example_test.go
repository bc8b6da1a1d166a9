package checkpoint_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"agent-sidecar/checkpoint"
)

// Save a directory, and restore it elsewhere.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	work, elsewhere := filepath.Join(dir, "work"), filepath.Join(dir, "elsewhere")
	check(os.Mkdir(work, 0o755))
	check(os.WriteFile(filepath.Join(work, "plan.txt"), []byte("round once"), 0o644))

	ctx := context.Background()
	store, err := checkpoint.Open(ctx, filepath.Join(dir, "store")) // or "s3://bucket/prefix"
	check(err)
	defer store.Close()
	run, err := store.Run("fix-1234")
	check(err)

	saver, err := run.NewSaver(ctx, checkpoint.SaveOptions{Workspace: work})
	check(err)
	defer saver.Close()
	_, saved, err := saver.Save(ctx, checkpoint.ReadOptions{})
	check(err)

	_, err = run.Restore(ctx, checkpoint.RestoreOptions{Workspace: elsewhere})
	check(err)
	plan, err := os.ReadFile(filepath.Join(elsewhere, "plan.txt"))
	check(err)
	fmt.Printf("generation %d: %s\n", saved.Generation.Number, plan)
	// Output: generation 1: round once
}
