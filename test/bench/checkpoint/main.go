// Command checkpoint measures the sidecar's checkpoints beside restic, tar with
// zstd and a shadow git repository, and prints a Markdown table. It needs Linux,
// and those programs on PATH.
//
//	go run ./test/bench/checkpoint              steps, scale and encryption; needs 8 GiB of disk
//	go run ./test/bench/checkpoint -parts all   needs 16 GiB
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const allParts = "step,encrypted,scale,commands,stutter,history,huge"

type bench struct {
	dir, sidecar string
	// source is the tree that each part copies.
	source string
	rounds int
	// largest is the number of files that scale goes up to.
	largest int
	// generated is where scale's trees lie.
	generated string
}

func main() {
	log.SetFlags(0)
	var b bench
	chosen := flag.String("parts", "step,encrypted,scale", "all, or some of "+allParts)
	scratch := flag.String("dir", "", "`directory` to work under (default the temporary one)")
	flag.StringVar(&b.sidecar, "sidecar", "", "the `binary` to measure (default one built from this checkout)")
	flag.StringVar(&b.source, "tree", "", "the `directory` to take as a workspace (default the Go distribution)")
	flag.IntVar(&b.rounds, "rounds", 5, "how many times the commands run; the median counts")
	flag.IntVar(&b.largest, "files", 1_000_000, "the most files that scale goes up to")
	flag.StringVar(&b.generated, "keep", "", "a `directory` in which scale keeps its generated trees, for the next run to use")
	flag.Parse()

	parts := map[string]func(){
		"commands": b.commands, "step": b.step, "stutter": b.stutter, "history": b.history, "huge": b.huge,
		"scale": b.scale, "encrypted": b.encrypted,
	}
	if *chosen == "all" {
		*chosen = allParts
	}
	names := strings.Split(*chosen, ",")
	if slices.ContainsFunc(names, func(name string) bool { return parts[name] == nil }) || b.rounds < 1 {
		flag.Usage()
		os.Exit(2)
	}

	top := must(filepath.Abs(must(os.MkdirTemp(*scratch, "checkpoint-bench-"))))
	defer os.RemoveAll(top)
	if b.source == "" {
		b.source = strings.TrimSpace(string(must(exec.Command("go", "env", "GOROOT").Output())))
	}
	b.generated = must(filepath.Abs(cmp.Or(b.generated, filepath.Join(top, "generated"))))
	if b.sidecar == "" {
		b.sidecar = filepath.Join(top, "sidecar")
		measure(exec.Command("go", "build", "-o", b.sidecar, "agent-sidecar/cmd/sidecar"))
	}
	b.sidecar = must(filepath.Abs(b.sidecar))

	fmt.Printf("%d cores, %s/%s, a directory store, a warm page cache.\n\n", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	fmt.Println("| Work | Sidecar | Beside | Sidecar ÷ that | Target |\n|---|---|---|---|---|")
	for _, name := range names {
		b.dir = filepath.Join(top, name)
		check(os.Mkdir(b.dir, 0o755))
		parts[name]()
		check(os.RemoveAll(b.dir))
	}
}

// check panics, so that the deferred clean-up still runs.
func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
