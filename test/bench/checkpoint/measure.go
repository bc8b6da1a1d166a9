package main

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"agent-sidecar/internal/plain"
)

// A size prints itself in bytes, as a time.Duration does in seconds.
type size int64

func (s size) String() string { return humanize.IBytes(uint64(s)) }

// samples are the costs of the same work, done several times.
type samples struct {
	times, cpu   []time.Duration
	peaks, sizes []size
}

func (s *samples) add(took time.Duration, peak size) {
	s.times, s.peaks = append(s.times, took), append(s.peaks, peak)
}

func quantile[T cmp.Ordered](values []T, q float64) T {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

func median[T cmp.Ordered](values []T) T { return quantile(values, 0.5) }

// run adds a command's time, and that for which it and its children used a processor.
func (s *samples) run(cmd *exec.Cmd) {
	s.add(measure(cmd))
	s.cpu = append(s.cpu, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
}

// measure runs a command, and returns its time and its peak resident memory.
func measure(cmd *exec.Cmd) (time.Duration, size) {
	// Nobody pays for writing out the last command's files.
	syscall.Sync()
	began := time.Now()
	if output, err := cmd.CombinedOutput(); err != nil {
		log.Panicf("%v: %v\n%s", cmd.Args, err, output)
	}
	return time.Since(began), size(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) << 10
}

// command runs in the part's directory, away from the user's own settings.
func (b *bench) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = b.dir
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + b.path("home"), "RESTIC_PASSWORD=benchmark", "RESTIC_REPOSITORY=restic",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_DIR=" + b.path("shadow"), "GIT_WORK_TREE=" + b.path("work"),
		"SIDECAR_STORE=store", "SIDECAR_RUN_ID=bench", "SIDECAR_STATE_DIR=state",
	}
	return cmd
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) remove(names ...string) {
	for _, name := range names {
		check(os.RemoveAll(b.path(name)))
	}
}

// stored returns the bytes in the files below a directory.
func (b *bench) stored(name string) (total size) {
	check(filepath.WalkDir(b.path(name), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			total += size(must(entry.Info()).Size())
		}
		return err
	}))
	return total
}

// copyTree makes the workspace, and returns a function that edits ten of its source files.
func (b *bench) copyTree() (editTen func()) {
	check(os.CopyFS(b.path("work"), os.DirFS(b.source)))
	return b.editor()
}

func (b *bench) editor() (editTen func()) {
	var sources []string
	check(filepath.WalkDir(b.path("work")+"/", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && (strings.HasSuffix(path, ".go") || len(sources) == 0) {
			sources = append(sources, path[len(b.dir):])
		}
		return err
	}))
	random := rand.New(rand.NewPCG(1, 1))
	return func() {
		for range 10 {
			f := must(os.OpenFile(b.dir+sources[random.IntN(len(sources))], os.O_WRONLY|os.O_APPEND, 0))
			must(io.WriteString(f, fmt.Sprintf("// edit %x\n", random.Uint64())))
			check(f.Close())
		}
	}
}

func text[T time.Duration | size](value T) string {
	if d, ok := any(value).(time.Duration); ok {
		return plain.Duration(d)
	}
	return fmt.Sprint(value)
}

// row prints the sidecar's figure beside another.
func row[T time.Duration | size](work string, ours T, peer string, theirs T, target string) {
	fmt.Printf("| %s | %s | %s %s | %.2f× | %s |\n", work, text(ours), peer, text(theirs), float64(ours)/float64(theirs), target)
}

func loneRow[T time.Duration | size](work string, ours T, target string) {
	fmt.Printf("| %s | %s | | | %s |\n", work, text(ours), target)
}
