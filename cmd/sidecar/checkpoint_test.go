package main

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"agent-sidecar/checkpoint/maintain"
)

// A checkpointUser types checkpoint commands in a directory of their own.
type checkpointUser struct{ *testing.T }

func newCheckpointUser(t *testing.T) checkpointUser {
	t.Chdir(t.TempDir())
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("SIDECAR_STORE", "store")
	t.Setenv("SIDECAR_RUN_ID", "job")
	u := checkpointUser{t}
	u.write("work/src/main.go", "package main\n")
	u.write("work/notes", "first")
	return u
}

func (u checkpointUser) write(path, content string) {
	u.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		u.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		u.Fatal(err)
	}
}

func (u checkpointUser) execute(line string, stdout, stderr io.Writer) error {
	root := rootCommand()
	root.SetArgs(strings.Fields("checkpoint " + line))
	root.SetOut(stdout)
	root.SetErr(stderr)
	return execute(u.Context(), root)
}

// run checks the exit code and that the user is told these things, and returns the standard output.
func (u checkpointUser) run(line string, code int, mentions ...string) []byte {
	u.Helper()
	var stdout, stderr bytes.Buffer
	err := u.execute(line, &stdout, &stderr)
	if err != nil {
		stderr.WriteString(err.Error())
	}
	all := stdout.String() + stderr.String()
	if exitCode(err) != code {
		u.Fatalf("%s: exit code %d, want %d:\n%s", line, exitCode(err), code, all)
	}
	for _, text := range mentions {
		if !strings.Contains(all, text) {
			u.Errorf("%s: no %q in:\n%s", line, text, all)
		}
	}
	return stdout.Bytes()
}

func (u checkpointUser) wantFile(path, want string) {
	u.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		u.Errorf("%s holds %q, %v; want %q", path, got, err, want)
	}
}

func TestCheckpointCommandsThroughARunsLife(t *testing.T) {
	u := newCheckpointUser(t)
	u.run("runs", 0, "no runs")
	u.run("create --workspace work", 0, "Saved generation 1 of run job: 2 files")
	u.run("create --workspace work", 0, "Nothing has changed since generation 1")
	u.write("work/notes", "second")
	u.write("work/\x1b[2Jodd", "")
	u.write("work/.netrc", "secret")
	u.run("create --workspace work", 0, "generation 2", "Left out 1 path")

	u.run("list", 0, "GENERATION", "manual", "clean")
	u.run("list --left-out", 0, "credential   .netrc")
	u.run("list --files", 0, "src/main.go", `"\x1b[2Jodd"`)
	u.run("diff", 0, "modified  notes", `added     "\x1b[2Jodd"`, "2 changes from generation 1 to generation 2")
	u.run("diff newest 1", 0, "removed")
	u.run("verify", 0, "2 generations whole, 0 damaged")

	u.run("restore --workspace copy", 0, "Restored generation 2")
	u.wantFile("copy/notes", "second")
	u.run("restore --workspace copy --generation 1 --overwrite notes", 0, "1 file,")
	u.wantFile("copy/notes", "first")
	u.run("export -o work.tar.zst", 0, "Exported generation 2")
	u.wantFile("work.tar.zst", string(u.run("export", 0)))

	u.write("work/notes", "third")
	u.run("create --workspace work", 0)
	u.run("prune --keep-last 1 --keep-hourly 0 --dry-run", 0, "Would remove 1 generation")
	u.run("prune --keep-last 1 --keep-hourly 0 --now", 0, "Removed 1 generation and kept 2")
	u.run("delete --run-id job", 0, "Deleted 1 run")
	u.run("list", exitNotFound)
}

func TestEveryCheckpointCommandPrintsJSON(t *testing.T) {
	u := newCheckpointUser(t)
	for _, c := range [][2]string{
		{"runs", "[]"}, {"create --workspace work", `"generation": 1`}, {"restore --workspace copy", `"files": 2`},
		{"list", `"trigger": "manual"`}, {"list --left-out", "[]"}, {"list --generation 1", `"path": "src/main.go"`},
		{"diff", `"change": "added"`}, {"verify", `"problems": []`}, {"export -o out", `"output": "out"`},
		{"prune", `"removed": []`}, {"runs", `"run_id": "job"`}, {"delete --run-id job", `"generations": 1`},
	} {
		if output := u.run(c[0]+" --json", 0, c[1]); !json.Valid(output) {
			t.Errorf("%s printed %s", c[0], output)
		}
	}
}

func TestCheckpointExitCodes(t *testing.T) {
	u := newCheckpointUser(t)
	u.run("restore --workspace copy", exitNotFound, `run "job" has no checkpoint`)
	u.run("prune", exitNotFound)
	u.run("create", exitUsage, "workspace")
	u.run("create --workspace absent", exitUsage, "no such file")
	u.run("create --workspace work --exclude [", exitUsage, "--exclude")
	u.run("create --workspace work --declare ../elsewhere", exitUsage, "--extra-roots")
	u.run("create --workspace work --run-id a/b", exitUsage, "cannot be a run id")
	u.run("create --workspace work --max-checkpoint-bytes 10", exitTooLarge, "src/main.go")
	u.run("create --workspace work", 0)
	u.run("restore --workspace work", exitNotEmpty, "--overwrite")
	u.run("restore --workspace copy --generation 0", exitUsage)
	u.run("restore --workspace copy typo", exitNotFound, `no path "typo"`)
	u.run("diff 9", exitNotFound, "no generation 9")
	u.run("export --json", exitUsage, "--output")
	u.run("delete", exitUsage, "--run-id or --idle")

	empty := t.TempDir()
	u.run("create --workspace "+empty, exitFailure, "--allow-empty")
	u.run("create --allow-empty --workspace "+empty, 0)

	if err := os.RemoveAll("store/runs/job/packs"); err != nil {
		t.Fatal(err)
	}
	u.write("kept", "an earlier export")
	u.run("verify", exitDamaged, "is missing", "The newest whole generation is 2")
	u.run("restore --workspace copy --generation 1", exitDamaged, "is missing")
	u.run("export --generation 1 -o kept", exitDamaged)
	u.wantFile("kept", "an earlier export")
}

func TestAPartialCheckpointHasItsOwnExitCode(t *testing.T) {
	u := newCheckpointUser(t)
	// A path that is too long is unreadable even to root.
	root, err := os.OpenRoot("work")
	if err == nil {
		defer root.Close()
		err = root.MkdirAll(strings.Repeat(strings.Repeat("d", 250)+"/", 17), 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	u.run("create --workspace work", exitPartial, "Saved generation 1", "file name too long")
	u.run("list", 0, "partial")
	u.run("restore --workspace copy", 0, "generation 1 is partial")
}

func TestCreateAppliesRetentionUnlessASidecarOwnsTheRun(t *testing.T) {
	u := newCheckpointUser(t)
	count := func() int { return bytes.Count(u.run("list", 0), []byte("manual")) }
	saveMany := func() {
		for i := range maintain.DefaultKeepLast + 4 {
			u.write("work/notes", strings.Repeat("x", i))
			u.run("create --workspace work", 0)
		}
	}
	saveMany()
	// The first is kept too, and one more may be for the hour that has just ended.
	before := count()
	if before > maintain.DefaultKeepLast+2 {
		t.Errorf("%d generations are kept", before)
	}
	u.write("store/runs/job/claims/000000000001", "{}")
	u.write("work/notes", "beside a sidecar")
	u.run("create --workspace work", 0)
	if after := count(); after != before+1 {
		t.Errorf("%d generations became %d", before, after)
	}
}

func TestDeleteIdleRuns(t *testing.T) {
	u := newCheckpointUser(t)
	u.run("create --workspace work --run-id old", 0)
	u.run("create --workspace work --run-id new", 0)
	objects, _ := filepath.Glob("store/runs/old/*/*")
	for _, path := range objects {
		if err := os.Chtimes(path, time.Time{}, time.Now().Add(-49*time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("SIDECAR_RUN_ID", "")
	u.run("delete --idle 0s", exitUsage)
	u.run("delete --idle 2d --run-id=", exitUsage)
	u.run("delete --idle 2d --run-id new", 0, "Deleted 0 runs")
	u.run("delete --idle 3d", 0, "Deleted 0 runs")
	u.run("delete --idle 2d --dry-run", 0, "old", "Would delete 1 run")
	u.run("delete --idle 48h", 0, "old", "Deleted 1 run")
	u.run("list --run-id old", exitNotFound)
	u.run("verify --run-id new", 0)
}

func TestALiveRunIsDeletedOnlyByForce(t *testing.T) {
	u := newCheckpointUser(t)
	u.run("create --workspace work", 0)
	u.write("store/runs/job/claims/000000000001", "{}")
	u.write("store/runs/job/beats/000000000001.1", "")
	u.run("delete --run-id job", exitFailure, "is live", "--force")
	u.run("delete --idle 1ns", 0, "is live", "Deleted 0 runs")
	u.run("delete --idle 1ns --force --dry-run", 0, "Would delete 1 run")

	if err := os.Chtimes("store/runs/job/beats/000000000001.1", time.Time{}, time.Now().Add(-4*time.Minute)); err != nil {
		t.Fatal(err)
	}
	u.run("delete --idle 1ns", 0, "Deleted 1 run")
}

func TestCreateWarnsOfAMassDeletion(t *testing.T) {
	u := newCheckpointUser(t)
	for _, name := range strings.Fields("a b c d e") {
		u.write("work/src/"+name, name)
	}
	u.run("create --workspace work", 0)
	if err := os.RemoveAll("work/src"); err != nil {
		t.Fatal(err)
	}
	u.run("create --workspace work", 0, "most of the workspace has been deleted", "generation 1")
	u.run("list", 0, "pinned")
	u.run("prune --unpin 1", 0)
	if bytes.Contains(u.run("list", 0), []byte("pinned")) {
		t.Error("it is still pinned")
	}
	u.run("prune --pin 2", 0)
	u.run("list", 0, "pinned")
	u.run("prune --pin 3", exitNotFound)
}

func TestTheProgressBarIsDrawnOnATerminalOnly(t *testing.T) {
	u := newCheckpointUser(t)
	t.Setenv("TERM", "xterm")
	screen, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer screen.Close()
	var piped bytes.Buffer
	if err := u.execute("create --workspace work", io.Discard, &piped); err != nil || piped.Len() > 0 {
		t.Errorf("on a pipe: %v, %q", err, &piped)
	}
	err = u.execute("restore --workspace copy", io.Discard, terminal)
	terminal.Close()
	if drawn, _ := io.ReadAll(screen); err != nil || !strings.Contains(string(drawn), "Restoring 100% [====") || !strings.HasSuffix(string(drawn), clearLine) {
		t.Errorf("on a terminal: %v, %q", err, drawn)
	}
}
