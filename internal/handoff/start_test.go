package handoff

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newPod returns empty volumes for the run "job" in store.
func newPod(t *testing.T, store string) Options {
	t.Helper()
	opened, err := checkpoint.Open(t.Context(), store)
	check(t, err)
	run, err := opened.Run("job")
	check(t, err)
	state, err := OpenStateDir(t.TempDir())
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(state.Close(), opened.Close())) })
	return Options{Run: run, Store: store, Workspace: t.TempDir(), State: state, Journal: noJournal{}}
}

// save commits a generation that holds one file, and returns the file's content.
func save(t *testing.T, store, name string) string {
	t.Helper()
	pod, content := newPod(t, store), rand.Text()
	check(t, os.WriteFile(filepath.Join(pod.Workspace, name), []byte(content), 0o600))
	saver, err := pod.Run.NewSaver(t.Context(), checkpoint.SaveOptions{Workspace: pod.Workspace, StateDir: pod.State.path})
	check(t, err)
	_, _, err = saver.Save(t.Context(), checkpoint.ReadOptions{})
	check(t, errors.Join(err, saver.Close()))
	return content
}

func wantRestored(t *testing.T, pod Options, name, content string) coordinator.Startup {
	t.Helper()
	result := Try(t.Context(), pod)
	entries, _ := os.ReadDir(pod.Workspace)
	got, _ := os.ReadFile(filepath.Join(pod.Workspace, name))
	if result.Outcome != coordinator.StartRestored || len(entries) != 1 || string(got) != content {
		t.Fatalf("got %+v, and a workspace with %v", result, entries)
	}
	return result
}

// interrupt leaves the newest generation half restored, as a kill would: the
// restore cannot write an extra root, which comes after the workspace.
func interrupt(t *testing.T, store string) (pod Options, content string) {
	t.Helper()
	pod, saved, content := newPod(t, store), newPod(t, store), rand.Text()
	extra := filepath.Join(t.TempDir(), "extra")
	check(t, os.Mkdir(extra, 0o700))
	check(t, errors.Join(os.WriteFile(filepath.Join(saved.Workspace, "old"), []byte(content), 0o600), os.WriteFile(extra+"/x", nil, 0o600)))
	saver, err := saved.Run.NewSaver(t.Context(), checkpoint.SaveOptions{Workspace: saved.Workspace, StateDir: saved.State.path, ExtraRoots: []string{extra}})
	check(t, err)
	_, _, err = saver.Save(t.Context(), checkpoint.ReadOptions{Declared: []string{extra}})
	check(t, errors.Join(err, saver.Close(), os.RemoveAll(extra), os.WriteFile(extra, nil, 0o600)))

	pod.ExtraRoots = []string{extra}
	result := Try(t.Context(), pod)
	if state, _ := checkpoint.InspectWorkspace(pod.Workspace); result.Outcome != coordinator.StartFailed || state != checkpoint.WorkspaceInterrupted {
		t.Fatalf("got %+v, and the workspace's state is %v", result, state)
	}
	check(t, os.Remove(extra))
	return pod, content
}

func TestInterruptedRestoreIsFinished(t *testing.T) {
	pod, content := interrupt(t, t.TempDir())
	if result := wantRestored(t, pod, "old", content); !result.Interrupted || result.MovedAside != "" {
		t.Errorf("got %+v", result)
	}
	if result := Try(t.Context(), pod); result.Outcome != coordinator.StartKept || result.Generation != 1 {
		t.Errorf("the next start: %+v", result)
	}
}

func TestInterruptedRestoreGivesWayToANewerGeneration(t *testing.T) {
	store := t.TempDir()
	pod, _ := interrupt(t, store)
	wantRestored(t, pod, "new", save(t, store, "new"))
}

func TestCrashJustAfterARestoreIsNotTakenForAFilledWorkspace(t *testing.T) {
	store := t.TempDir()
	pod, content := newPod(t, store), save(t, store, "a")
	wantRestored(t, pod, "a", content)
	check(t, (&start{Options: pod}).mark(phaseRestoring))
	wantRestored(t, pod, "a", content)
}

func TestMarkerOfAnotherHistoryTiesNothing(t *testing.T) {
	pod := newPod(t, t.TempDir())
	check(t, Try(t.Context(), pod).Err)
	check(t, os.WriteFile(filepath.Join(pod.Workspace, "work"), nil, 0o600))

	other := newPod(t, t.TempDir())
	save(t, other.Store, "a")
	pod.Run, pod.Store = other.Run, other.Store
	if result := Try(t.Context(), pod); result.Outcome != coordinator.StartRefused || !errors.Is(result.Err, ErrFilled) {
		t.Errorf("got %+v", result)
	}
}

func TestAnotherRunsAgentIsNoRestart(t *testing.T) {
	pod := newPod(t, t.TempDir())
	started := AgentDirOf(pod.State.path).StartedFile()
	check(t, errors.Join(Try(t.Context(), pod).Err, os.WriteFile(started, nil, 0o600), os.WriteFile(filepath.Join(pod.Workspace, "work"), nil, 0o600)))
	check(t, Try(t.Context(), pod).Err)
	_, err := os.Stat(started)
	check(t, err)

	other := newPod(t, t.TempDir())
	pod.Run, pod.Store = other.Run, other.Store
	check(t, Try(t.Context(), pod).Err)
	if _, err := os.Stat(started); err == nil {
		t.Error("the new run's agent would resume the old one's conversation")
	}
}

func TestDamagedMarkerMovesNothingAside(t *testing.T) {
	store := t.TempDir()
	pod := newPod(t, store)
	pod.MoveAside = true
	wantRestored(t, pod, "a", save(t, store, "a"))
	check(t, os.WriteFile(filepath.Join(pod.State.path, markerName), []byte("{"), 0o600))
	if result := Try(t.Context(), pod); result.Outcome != coordinator.StartFailed || !strings.Contains(result.Err.Error(), markerName) {
		t.Errorf("got %+v", result)
	}
}

func TestStateDirHasOneOwner(t *testing.T) {
	pod := newPod(t, t.TempDir())
	if _, err := OpenStateDir(pod.State.path); err == nil || !strings.Contains(err.Error(), "another sidecar") {
		t.Errorf("got %v", err)
	}
}

// The workspace and the state directory are usually two volumes, between which nothing can be renamed.
func TestCopyTreeKeepsModesTimesAndLinks(t *testing.T) {
	from, to := filepath.Join(t.TempDir(), "from"), filepath.Join(t.TempDir(), "to")
	then := time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)
	check(t, errors.Join(
		os.Mkdir(from, 0o700), os.WriteFile(from+"/key", []byte("k"), 0o400), os.Chtimes(from+"/key", then, then),
		os.Symlink("/nowhere", from+"/link"), syscall.Mkfifo(from+"/pipe", 0o600), os.Chmod(from, 0o500),
	))
	check(t, copyTree(context.Background(), from, to))
	dir, _ := os.Stat(to)
	key, _ := os.Stat(to + "/key")
	content, _ := os.ReadFile(to + "/key")
	target, _ := os.Readlink(to + "/link")
	if dir.Mode() != fs.ModeDir|0o500 || key.Mode() != 0o400 || !key.ModTime().Equal(then) || string(content) != "k" || target != "/nowhere" {
		t.Errorf("got %v, %v of %v with %q, and a link to %q", dir.Mode(), key.Mode(), key.ModTime(), content, target)
	}
	check(t, errors.Join(removeTree(from), removeTree(to)))
}

type noJournal struct{}

func (noJournal) InFirstStep(context.Context) (bool, error)                  { return false, nil }
func (noJournal) Recall(context.Context) error                               { return nil }
func (noJournal) Note(context.Context, coordinator.Startup) (string, []byte) { return "", nil }
