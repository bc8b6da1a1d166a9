package launch

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/run"
)

// SharePacks makes a new run cost only what has changed since the last run of its
// directory. If that fails, the run stores all of its own data.
func SharePacks(ctx context.Context, cfg *config.Config) {
	store, err := cfg.OpenStore(ctx)
	if err != nil {
		return
	}
	defer store.Close()
	stored, err := store.Run(cfg.RunID)
	if err != nil {
		return
	}
	if _, err := stored.Generation(ctx, 0); !errors.Is(err, checkpoint.ErrNotFound) {
		return
	}
	if last, err := run.Newest(ctx, store, cfg.Workspace); err == nil && last.ID() != stored.ID() {
		_ = stored.ShareData(ctx, last)
	}
}

// LargeStore is the size at which the user is told of their own store.
const LargeStore = 5 << 30

// DiskUse returns the size of the files under dir. One with several links counts once.
func DiskUse(dir string) (size int64) {
	counted := map[uint64]bool{}
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		// The packs are nearly all of it, and the records are many.
		if err == nil && entry.IsDir() && (entry.Name() == "journal" || entry.Name() == "generations") {
			return fs.SkipDir
		}
		if err != nil || !entry.Type().IsRegular() {
			return nil //nolint:nilerr // it is only for a hint
		}
		if info, err := entry.Info(); err == nil {
			if stat, ok := info.Sys().(*syscall.Stat_t); ok && !counted[stat.Ino] {
				counted[stat.Ino], size = true, size+info.Size()
			}
		}
		return nil
	})
	return size
}
