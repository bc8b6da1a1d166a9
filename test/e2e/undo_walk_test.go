//go:build interop

package e2e_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// sources maps each file under src to its content.
type sources map[string]string

// A walkChange is what a step or an undo did to one file. "" stands for no file.
type walkChange struct{ name, from, to string }

type walkStep struct {
	turn    int
	changes []walkChange
}

type walkUndo struct {
	changes []walkChange
	steps   []walkStep // those that it took back
	below   int        // how many stood after it
}

// An undoWalk makes random moves, and keeps its own account of what the directory must hold.
type undoWalk struct {
	*laptop
	random *rand.Rand
	live   *session // nil between sessions
	files  sources
	// stored is what a restore must give, or nil if that depends on when the last checkpoint was read.
	stored        sources
	steps         []walkStep
	undos         []walkUndo
	turns, writes int
}

// walkMakefile builds out/all, which checkpoints leave out, when a source is newer or their list has changed.
const walkMakefile = `sources := $(sort $(shell find src -type f))
out/all: $(sources) out/list
	cat $(sources) /dev/null > $@
out/list: always
	mkdir -p out; echo $(sources) | cmp -s - $@ || echo $(sources) > $@
always:
`

func TestUndoAgainstAModel(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &undoWalk{laptop: newLaptop(t), random: rand.New(rand.NewPCG(seed, 24)), files: sources{}}
			podWrite(t, filepath.Join(w.project, "Makefile"), walkMakefile)
			w.sh(`mkdir src; git init -q; git config user.name a; git config user.email a@example.com; echo out > .gitignore; git add .; git commit -qm first`)
			w.live = w.startSession("--run-id", "r", "--exclude", "out", "--transcript-delay", "0s")
			w.turn()
			for move := range 50 {
				t.Log(move, w.move())
				w.compare()
			}
			w.sh("git fsck --no-dangling")
		})
	}
}

func (w *undoWalk) move() string {
	switch n := w.random.IntN(100); {
	case n < 25 && w.live != nil:
		w.turn()
		return "a turn"
	case n < 25 || n < 30 && w.live == nil:
		w.restore()
		return "a restore"
	case n < 32 && w.live != nil:
		if n%2 == 0 {
			fmt.Fprintln(w.live.keys)
			w.live.wantExit(0)
			w.live, w.stored = nil, maps.Clone(w.files)
			return "an exit"
		}
		_ = syscall.Kill(-w.live.cmd.Process.Pid, syscall.SIGKILL)
		_ = w.live.cmd.Wait()
		w.live = nil
		return "a kill"
	case n < 44:
		script, _ := w.edit()
		w.sh(script)
		w.touched()
		return "the user: " + script
	case n < 50:
		script, _ := w.edit()
		w.finish(w.command(script, "--exclude", "out"), 0, "")
		w.touched()
		return "a second run: " + script
	case n < 82:
		return w.undo(n%3 == 0, n%4 == 0)
	}
	return w.redo()
}

// touched notes a change of someone else's, which a live sidecar may save at any time.
func (w *undoWalk) touched() {
	if w.live != nil {
		w.stored = nil
	}
}

// edit returns a script that changes the sources, and takes its changes into the account.
func (w *undoWalk) edit() (script string, changes []walkChange) {
	names := []string{"a", "b", "c", "d/e", "d/f", "g/h/i"}
	name, other := names[w.random.IntN(len(names))], names[w.random.IntN(len(names))]
	w.writes++
	switch n, content := w.random.IntN(4), w.files[name]; {
	case content != "" && n == 0:
		script, changes = "rm src/"+name, []walkChange{{name, content, ""}}
	case content != "" && n == 1 && w.files[other] == "":
		script, changes = fmt.Sprintf("mkdir -p src/%s; mv src/%s src/%s", filepath.Dir(other), name, other), []walkChange{{name, content, ""}, {other, "", content}}
	default:
		script, changes = fmt.Sprintf("mkdir -p src/%s; echo %d > src/%s", filepath.Dir(name), w.writes, name), []walkChange{{name, content, fmt.Sprintln(w.writes)}}
	}
	w.files.apply(changes)
	return script, changes
}

func (s sources) apply(changes []walkChange) {
	for _, c := range changes {
		if s[c.name] = c.to; c.to == "" {
			delete(s, c.name)
		}
	}
}

func (w *undoWalk) turn() {
	w.turns++
	for range 1 + w.random.IntN(3) {
		script, changes := w.edit()
		if w.random.IntN(3) == 0 {
			script += "; git add -A; git commit -q --allow-empty -m step"
		}
		w.t.Log("a step:", script)
		w.live.step(script)
		w.steps = append(w.steps, walkStep{w.turns, changes})
	}
	w.live.ask("rest")
	w.finish(w.sidecar("undo", "r", "--dry-run", "--force"), 0, "") // it waits until the step is stored
	w.stored = maps.Clone(w.files)
}

// restore goes on in another directory.
func (w *undoWalk) restore() {
	w.project = w.t.TempDir()
	w.live = w.startSession("--run-id", "r", "--restore", "--exclude", "out", "--transcript-delay", "0s")
	if w.files = w.stored; w.stored == nil {
		w.files = w.read()
	}
	w.compare()
	w.turn()
}

// reverse returns what taking back changes does to the files, and whether someone else's work is in the way.
func (w *undoWalk) reverse(changes []walkChange) (made []walkChange, conflict bool) {
	after, disputed := maps.Clone(w.files), map[string]bool{}
	for _, c := range slices.Backward(changes) {
		disputed[c.name] = disputed[c.name] || after[c.name] != c.to && after[c.name] != c.from
		after.apply([]walkChange{{c.name, c.to, c.from}})
	}
	for name := range disputed {
		if after[name] != w.files[name] {
			made, conflict = append(made, walkChange{name, w.files[name], after[name]}), conflict || disputed[name]
		}
	}
	return made, conflict
}

// carryOut runs undo or redo. It is refused over a conflict, and then forced.
func (w *undoWalk) carryOut(changes []walkChange, kill bool, args ...string) []walkChange {
	made, conflict := w.reverse(changes)
	if conflict {
		w.finish(w.sidecar(args...), 1, "nothing was changed")
		w.compare()
		args = append(args, "--force")
	}
	head := w.head()
	if !kill || !w.killedAtItsEnd(args) {
		w.finish(w.sidecar(args...), 0, "")
	}
	if w.files.apply(made); w.head() != head {
		w.t.Fatal("git's head has moved")
	}
	// Of the user's edits, the store gets those on the paths that were read.
	if w.stored != nil && !maps.Equal(w.stored, w.before(made)) {
		w.stored = nil
	} else if w.stored != nil {
		w.stored = maps.Clone(w.files)
	}
	return made
}

func (w *undoWalk) before(made []walkChange) sources {
	files := maps.Clone(w.files)
	for _, c := range made {
		files.apply([]walkChange{{c.name, c.to, c.from}})
	}
	return files
}

// killedAtItsEnd kills the command soon after it begins to store, and reports whether it had done all by then.
func (w *undoWalk) killedAtItsEnd(args []string) bool {
	count := func(pattern string) int {
		names, _ := filepath.Glob(filepath.Join(w.home, ".local/state/agent-sidecar/checkpoints/runs/r/pins", pattern))
		return len(names)
	}
	pins, applied, more := count("*"), count("*.applied"), 1+w.random.IntN(3)
	cmd, ended := w.sidecar(args...), make(chan error, 1)
	if err := cmd.Start(); err != nil {
		w.t.Fatal(err)
	}
	go func() { ended <- cmd.Wait() }()
	for count("*") < pins+more && len(ended) == 0 {
		time.Sleep(200 * time.Microsecond)
	}
	time.Sleep(time.Duration(w.random.IntN(10_000)) * time.Microsecond)
	_ = cmd.Process.Kill()
	<-ended
	return count("*.applied") > applied
}

func (w *undoWalk) undo(turn, kill bool) string {
	args := []string{"undo", "r"}
	if len(w.steps) == 0 {
		w.finish(w.sidecar(args...), 1, "nothing to undo")
		return "nothing to undo"
	}
	keep := len(w.steps) - 1
	if turn {
		keep, args = slices.IndexFunc(w.steps, func(s walkStep) bool { return s.turn == w.steps[keep].turn }), append(args, "--turn")
	}
	var changes []walkChange
	for _, step := range w.steps[keep:] {
		changes = append(changes, step.changes...)
	}
	w.undos = append(w.undos, walkUndo{w.carryOut(netOf(changes), kill, args...), slices.Clone(w.steps[keep:]), keep})
	w.steps = w.steps[:keep]
	return fmt.Sprint(args, " killed: ", kill)
}

// netOf joins the changes of a file that follow on from each other, so that one which came and went is nobody's.
func netOf(changes []walkChange) (net []walkChange) {
	for _, c := range changes {
		if i := slices.IndexFunc(net, func(n walkChange) bool { return n.name == c.name && n.to == c.from }); i >= 0 {
			c.from = net[i].from
			net = slices.Delete(net, i, i+1)
		}
		net = append(net, c)
	}
	return slices.DeleteFunc(net, func(c walkChange) bool { return c.from == c.to })
}

func (w *undoWalk) redo() string {
	if len(w.undos) == 0 {
		w.finish(w.sidecar("redo", "r"), 1, "no undo")
		return "nothing to redo"
	}
	last := w.undos[len(w.undos)-1]
	w.carryOut(last.changes, w.random.IntN(3) == 0, "redo", "r")
	w.undos, w.steps = w.undos[:len(w.undos)-1], slices.Insert(w.steps, last.below, last.steps...)
	return "redo"
}

func (w *undoWalk) head() string {
	out, err := exec.Command("git", "-C", w.project, "rev-parse", "HEAD").Output()
	if err != nil {
		w.t.Fatal(err)
	}
	return string(out)
}

func (w *undoWalk) read() sources {
	files := sources{}
	for name, text := range w.laptop.files() {
		if name, ok := strings.CutPrefix(name, "/src/"); ok && text[0] == '-' {
			_, files[name], _ = strings.Cut(text, " ")
		}
	}
	return files
}

// compare also has make build, which it does only if the files' times tell it to.
func (w *undoWalk) compare() {
	w.t.Helper()
	if diff := cmp.Diff(w.files, w.read()); diff != "" {
		w.t.Fatalf("the sources (-want +got):\n%s", diff)
	}
	w.sh("LC_ALL=C make -s; git status -s")
	time.Sleep(20 * time.Millisecond) // a tick of the file system's clock
	var want string
	for _, name := range slices.Sorted(maps.Keys(w.files)) {
		want += w.files[name]
	}
	if built, _ := os.ReadFile(filepath.Join(w.project, "out/all")); string(built) != want {
		w.t.Fatalf("make built %q from %v", built, w.files)
	}
}
