package checkpoint_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"agent-sidecar/checkpoint"
)

func TestAConversationIsRestoredWhereverItIsWanted(t *testing.T) {
	ctx, must := t.Context(), func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := checkpoint.Open(ctx, t.TempDir())
	must(err)
	defer store.Close()
	run, err := store.Run("r")
	must(err)
	dir := filepath.Join(t.TempDir(), "conversation")
	saver, err := run.NewSaver(ctx, checkpoint.SaveOptions{Workspace: t.TempDir(), Conversation: dir, BeforeRead: func(context.Context) {
		if os.Mkdir(dir, 0o700) == nil {
			must(os.WriteFile(filepath.Join(dir, "said"), []byte("hello"), 0o600))
		}
	}})
	must(err)
	defer saver.Close()
	saveAndRestore := func(to string) string {
		t.Helper()
		_, _, err := saver.Save(ctx, checkpoint.ReadOptions{})
		must(err)
		result, err := run.Restore(ctx, checkpoint.RestoreOptions{Workspace: t.TempDir(), Conversation: to})
		must(err)
		if len(result.SkippedRoots) > 0 {
			t.Errorf("skipped %v", result.SkippedRoots)
		}
		said, _ := os.ReadFile(filepath.Join(to, "said"))
		return string(said)
	}
	if said := saveAndRestore(t.TempDir()); said != "hello" {
		t.Errorf("restored %q", said)
	}
	saveAndRestore("")

	// The agent can write there, and must not get the sidecar's own files saved.
	must(os.Rename(dir, dir+".private"))
	must(os.Symlink(dir+".private", dir))
	if said := saveAndRestore(t.TempDir()); said != "" {
		t.Errorf("a link was followed to %q", said)
	}
}
