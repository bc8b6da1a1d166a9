package checkpoint_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/checkpoint/store"
)

// files is a tree as a literal. A path that ends in a slash is a directory, and
// content that starts with "-> " is a symbolic link.
type files map[string]string

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must stops the test run if err is set. It is for steps that are not under test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorFrom[T any](_ T, err error) error { return err }

func wantErrorOf(t testing.TB, err, kind error, mentions ...string) {
	t.Helper()
	if err == nil || (kind != nil && !errors.Is(err, kind)) {
		t.Fatalf("got error %v, want %v", err, kind)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("error %q does not mention %q", err, text)
		}
	}
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func writeTree(t testing.TB, dir string, tree files) {
	t.Helper()
	for name, content := range tree {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			check(t, os.Symlink(target, path))
		} else if strings.HasSuffix(name, "/") {
			check(t, os.MkdirAll(path, 0o755))
		} else {
			check(t, os.WriteFile(path, []byte(content), 0o644))
		}
	}
}

// readTree describes all that a checkpoint keeps of each path below dir.
func readTree(t testing.TB, dir string) files {
	t.Helper()
	tree := files{}
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		info, content := must(entry.Info()), ""
		if info.Mode().IsRegular() {
			content = fmt.Sprintf("%.8x", sha256.Sum256(must(os.ReadFile(path))))
		} else if info.Mode()&fs.ModeSymlink != 0 {
			content = must(os.Readlink(path))
		}
		tree[path[len(dir)+1:]] = fmt.Sprint(info.Mode(), " ", info.ModTime().UTC(), " ", content)
		return nil
	}))
	return tree
}

// leafPaths returns the sorted paths below dir that are not directories.
func leafPaths(t testing.TB, dir string) []string {
	t.Helper()
	tree := readTree(t, dir)
	maps.DeleteFunc(tree, func(_, description string) bool { return description[0] == 'd' })
	return slices.Sorted(maps.Keys(tree))
}

// noise returns content that cannot be compressed.
func noise(seed uint64, size int) string {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(b)
	return string(b)
}

// letStampsSettle waits until the stat cache may trust the files written so far.
// File times follow the kernel's clock, which a test cannot fake.
func letStampsSettle() { time.Sleep(30 * time.Millisecond) }

// workDir is a temporary directory that can be removed even if it holds read-only ones.
func workDir(t testing.TB) string {
	dir := must(filepath.EvalSymlinks(t.TempDir()))
	t.Cleanup(func() {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = os.Chmod(path, 0o700)
			}
			return nil
		})
	})
	return dir
}

func runGit(t testing.TB, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "git", append([]string{
		"-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "init.defaultBranch=main",
		"-c", "protocol.file.allow=always", "-c", "core.fsync=none", "-c", "maintenance.auto=false",
	}, args...)...)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_TEMPLATE_DIR="}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("git %v: %v\n%s", args, err, &stderr)
	}
	return string(out)
}

// A fixture is one pod: a workspace and a state directory, on a run.
type fixture struct {
	t        *testing.T
	location string
	backend  *faultyStore
	run      *checkpoint.Run
	opts     checkpoint.SaveOptions
	keys     *checkpoint.Keys
}

func newFixture(t *testing.T, tree files) *fixture {
	return newFixtureAt(t, filepath.Join(t.TempDir(), "store"), tree)
}

func newFixtureAt(t *testing.T, location string, tree files) *fixture {
	t.Helper()
	s, err := checkpoint.Open(t.Context(), location)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	f := &fixture{t: t, location: location, backend: &faultyStore{Backend: *s.Backend()}}
	*s.Backend() = f.backend
	f.run = must(s.Run("run"))
	f.opts = checkpoint.SaveOptions{Workspace: workDir(t), StateDir: t.TempDir()}
	f.write(tree)
	return f
}

// otherPod returns a pod with its own volumes, on the same run.
func (f *fixture) otherPod(tree files) *fixture {
	pod := newFixtureAt(f.t, f.location, tree)
	if f.run.Remote() {
		pod.run.Store().PassForABucket()
	}
	pod.keys, pod.run = f.keys, must(pod.run.Store().WithKeys(f.keys).Run("run"))
	return pod
}

func (f *fixture) path(name string) string { return filepath.Join(f.opts.Workspace, name) }

func (f *fixture) write(tree files) {
	f.t.Helper()
	writeTree(f.t, f.opts.Workspace, tree)
}

func (f *fixture) tree() files { return readTree(f.t, f.opts.Workspace) }

// saver returns a long-lived Saver, as in a sidecar.
func (f *fixture) saver() *checkpoint.Saver {
	f.t.Helper()
	s, err := f.run.NewSaver(f.t.Context(), f.opts)
	check(f.t, err)
	f.t.Cleanup(func() { _ = s.Close() })
	return s
}

// step reads and uploads.
func (f *fixture) step(s *checkpoint.Saver) (checkpoint.ReadResult, checkpoint.UploadResult) {
	f.t.Helper()
	snap, err := s.Read(f.t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerStep})
	check(f.t, err)
	return snap.Result, f.commit(s, snap)
}

func (f *fixture) commit(s *checkpoint.Saver, snap *checkpoint.Snapshot) checkpoint.UploadResult {
	f.t.Helper()
	defer s.Release(snap)
	uploaded, err := s.Commit(f.t.Context(), snap)
	check(f.t, err)
	return uploaded
}

// trySave saves as `checkpoint create` does, with a Saver of its own.
func (f *fixture) trySave(opts checkpoint.ReadOptions) (checkpoint.ReadResult, checkpoint.UploadResult, error) {
	s, err := f.run.NewSaver(f.t.Context(), f.opts)
	if err != nil {
		return checkpoint.ReadResult{}, checkpoint.UploadResult{}, err
	}
	read, uploaded, err := s.Save(f.t.Context(), opts)
	return read, uploaded, errors.Join(err, s.Close())
}

func (f *fixture) save(declared ...string) (checkpoint.ReadResult, checkpoint.UploadResult) {
	f.t.Helper()
	read, uploaded, err := f.trySave(checkpoint.ReadOptions{Trigger: checkpoint.TriggerManual, Declared: declared})
	check(f.t, err)
	return read, uploaded
}

// restore returns a new directory that holds a generation.
func (f *fixture) restore(generation uint64) string {
	f.t.Helper()
	dir := workDir(f.t)
	_, err := f.run.Restore(f.t.Context(), checkpoint.RestoreOptions{Workspace: dir, Generation: generation})
	check(f.t, err)
	return dir
}

func (f *fixture) wantGeneration(generation uint64, want files) {
	f.t.Helper()
	wantEqual(f.t, fmt.Sprint("generation ", generation), readTree(f.t, f.restore(generation)), want)
}

// leftOut returns the reason for each path that the newest generation left out.
func (f *fixture) leftOut() map[string]string {
	reasons := map[string]string{}
	for _, e := range must(f.run.Entries(f.t.Context(), 0)) {
		if e.Type == "left_out" {
			reasons[e.Path] = e.Reason
		}
	}
	return reasons
}

func (f *fixture) names(folder repo.Folder) []string {
	return namesIn(f.t, f.backend.Backend, f.run.Repo().Path(folder), "")
}

func namesIn(t *testing.T, b store.Backend, folder, after string) (names []string) {
	for _, o := range must(b.List(t.Context(), folder, after)) {
		names = append(names, o.Name)
	}
	return names
}

func (f *fixture) prune(opts maintain.PruneOptions) maintain.PruneResult {
	f.t.Helper()
	result, err := maintain.Prune(f.t.Context(), f.run, opts)
	check(f.t, err)
	return result
}

// ageMarks makes it look as if the marks had been made long ago.
func (f *fixture) ageMarks() {
	ctx, backend := f.t.Context(), f.backend.Backend
	for _, name := range f.names(repo.Marks) {
		id, _, _ := strings.Cut(name, ".")
		check(f.t, backend.Delete(ctx, f.run.Repo().Key(repo.Marks, name)))
		if _, err := backend.Create(ctx, f.run.Repo().Key(repo.Marks, id+".1000"), store.Bytes(nil)); !errors.Is(err, store.ErrExists) {
			check(f.t, err)
		}
	}
}

func (f *fixture) wantWholeStore() {
	f.t.Helper()
	if result, err := maintain.Verify(f.t.Context(), f.run, 0, nil); err != nil {
		f.t.Fatalf("%v: %q", err, result.Problems)
	}
}

// faultyStore passes each operation through a hook, which may fail it before or
// after it is done.
type faultyStore struct {
	store.Backend
	mu   sync.Mutex
	hook storeHook
}

// op is a verb and a key, as in "create runs/run/packs/…".
type storeHook func(op string, do func() error) error

func (s *faultyStore) intercept(hook storeHook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}

// record notes every operation from now on, and returns a function that gives them.
func (s *faultyStore) record() func() []string {
	var mu sync.Mutex
	var ops []string
	s.intercept(func(op string, do func() error) error {
		mu.Lock()
		ops = append(ops, op)
		mu.Unlock()
		return do()
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(ops)
	}
}

// once runs action in place of the first operation that starts with prefix.
func (s *faultyStore) once(prefix string, action func(do func() error) error) {
	var first sync.Mutex
	s.intercept(func(op string, do func() error) error {
		if strings.HasPrefix(op, prefix) && first.TryLock() {
			return action(do)
		}
		return do()
	})
}

func (s *faultyStore) pass(op string, do func() error) error {
	s.mu.Lock()
	hook := s.hook
	s.mu.Unlock()
	if hook == nil {
		return do()
	}
	return hook(op, do)
}

func (s *faultyStore) Create(ctx context.Context, key string, body store.Body) (version string, err error) {
	err = s.pass("create "+key, func() (err error) { version, err = s.Backend.Create(ctx, key, body); return err })
	return version, err
}

func (s *faultyStore) Delete(ctx context.Context, key string) error {
	return s.pass("delete "+key, func() error { return s.Backend.Delete(ctx, key) })
}

func (s *faultyStore) Read(ctx context.Context, key string, offset, n int64) (data []byte, err error) {
	err = s.pass("read "+key, func() (err error) { data, err = s.Backend.Read(ctx, key, offset, n); return err })
	return data, err
}

func (s *faultyStore) List(ctx context.Context, folder, after string) (list []store.Object, err error) {
	err = s.pass("list "+folder, func() (err error) { list, err = s.Backend.List(ctx, folder, after); return err })
	return list, err
}

func countOps(ops []string, prefix string) int {
	return len(slices.DeleteFunc(slices.Clone(ops), func(op string) bool { return !strings.HasPrefix(op, prefix) }))
}
