// Package maintain looks after what a run has stored: it prunes, pins, verifies,
// deletes and rekeys. But for Delete, all is safe beside a live sidecar.
package maintain

import (
	"context"
	"fmt"

	"agent-sidecar/checkpoint"
)

// Delete removes a whole run. If it is interrupted, the generations that remain
// are whole, and it can be called again.
func Delete(ctx context.Context, run *checkpoint.Run) error {
	if err := run.Repo().DeleteAll(ctx); err != nil {
		return fmt.Errorf("delete run %q: %w", run.ID(), err)
	}
	return nil
}

// Rekey changes the public keys whose owners can open a run, and returns them
// all. It rewrites no data, so whoever has opened the run before may have kept
// the means to. It returns nil if the run is not encrypted.
func Rekey(ctx context.Context, run *checkpoint.Run, add, remove []string) ([]string, error) {
	return run.Repo().Rekey(ctx, add, remove)
}
