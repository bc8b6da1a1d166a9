// Package journal_test measures what the journal adds to a step, and the report of a long run.
//
//	go test ./test/bench/journal -bench . -benchtime 5x
package journal_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/storedrun"
	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

type silent struct{ proxy.Recorder }

func (s silent) Begin(proxy.Request) proxy.Recorder { return s }
func (silent) TraceID() string                      { return "0af7651916cd43dd8448eb211c80319c" }
func (silent) Attempted(proxy.Attempt)              {}
func (silent) Ended(proxy.Result)                   {}

// quick is a workspace that has been read, and whose claim is checked in the store.
type quick struct{ *checkpoint.Run }

func (quick) BeginStep(_ context.Context, begin func() error) error { return begin() }
func (quick) BeginText(_ context.Context, begin func() error) error { return begin() }

func arguments(n int) string {
	return fmt.Sprintf(`{"file_path":"pkg%d/file%d.go","new_string":%q}`, n%20, n%500, strings.Repeat("some code; ", 40))
}

// BenchmarkStep times all that the recorder does on an agent's path, the wait
// for the store included. Its peer, in turns with it, is one bare durable write.
func BenchmarkStep(b *testing.B) {
	const stepsPerRound = 200
	store, err := checkpoint.Open(b.Context(), b.TempDir())
	must(b, err)
	stored, err := store.Run("bench")
	must(b, err)
	must(b, stored.Claim(b.Context(), b.TempDir()))
	r := run.NewRecorder(run.Options{
		Store: stored, Prices: new(price.List), Arguments: run.ArgumentsAlways, Limits: run.Limits{Cost: 1e6}, Alarm: func(a telemetry.Alarm) { b.Error(a) },
	})
	past, err := r.Recall(b.Context())
	must(b, err)
	r.Resume(b.Context(), r.Plan(b.Context(), past, coordinator.Startup{Start: time.Now()}))
	defer r.Close(b.Context(), run.Stop{})

	observer, peerDir, result := r.Requests(silent{}), b.TempDir(), strings.Repeat("a line of output\n", 500)
	var steps, peers []time.Duration
	for n := 1; b.Loop(); {
		for end := n + stepsPerRound; n < end; n++ {
			req := proxy.Request{Start: time.Now(), Operation: "chat", Model: "claude-sonnet-4-5", Conversation: "main", DeclaresTools: true}
			call := observer.Begin(req).(*run.Call)
			call.Arrived(proxy.Arrival{Request: req, Results: func() []proxy.ToolResult { return []proxy.ToolResult{{ID: "call", Content: result}} }})
			must(b, call.Admit())
			call.Attempted(proxy.Attempt{Start: req.Start, End: time.Now(), Usage: proxy.Usage{Input: 50_000, Output: 300}})
			must(b, call.Release(b.Context(), quick{stored}, []proxy.ToolCall{{ID: "call", Name: "Edit", Arguments: arguments(n)}}))
			call.Ended(proxy.Result{End: time.Now()})
			steps = append(steps, time.Since(req.Start))

			r.Saved(coordinator.Attempt{Outcome: coordinator.OutcomeCommitted, Generation: uint64(n + 1), Steps: new(r.Steps(time.Now(), nil))})
			start := time.Now()
			writeDurably(b, peerDir, n)
			peers = append(peers, time.Since(start))
		}
	}
	for name, times := range map[string][]time.Duration{"step": steps, "fsync": peers} {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, name+"-median-ms")
		b.ReportMetric(times[len(times)*95/100].Seconds()*1000, name+"-p95-ms")
	}
}

func writeDurably(b *testing.B, dir string, n int) {
	file, err := os.Create(filepath.Join(dir, fmt.Sprint(n)))
	must(b, err)
	defer file.Close()
	folder, err := os.Open(dir)
	must(b, err)
	defer folder.Close()
	_, err = file.WriteString(arguments(n))
	must(b, err)
	must(b, file.Sync())
	must(b, folder.Sync())
}

// BenchmarkReport runs the real binary on a run of 10,000 steps, each with a result of 4 KiB. Every other one
// changes a file, every generation is kept, and each step leaves three objects in the journal.
func BenchmarkReport(b *testing.B) {
	binary, err := sidecartest.Build(b.TempDir())
	must(b, err)
	stored := storedrun.New(b, "long", nil)
	stored.Start("pod")
	for n := range 10_000 {
		step := storedrun.Step{Tool: "Edit", Arguments: arguments(n), Words: strings.Repeat("Some words. ", 20), Result: strings.Repeat(fmt.Sprintf("line %5d of the output\n", n), 170)}
		if n%100 == 0 {
			step.Prompt = fmt.Sprint("Do part ", n)
		}
		if n%2 == 0 {
			step.Files = map[string]string{fmt.Sprintf("pkg%d/file%d.go", n%20, n%500): strings.Repeat("a line of code\n", 100) + fmt.Sprintln(n)}
		}
		stored.Step(step)
		for range 3 {
			stored.Add(run.Event{})
			stored.Sync()
		}
	}
	stored.Stop(0)

	for _, form := range []string{"text", "--json", "--html=-", "--step=5001"} {
		b.Run(strings.Trim(form, "-="), func(b *testing.B) {
			var cpu time.Duration
			var peak int64
			for b.Loop() {
				args := slices.DeleteFunc([]string{"report", "--store", stored.Store, "--run-id", "long", form}, func(arg string) bool { return arg == "text" })
				cmd := binary.Command(b, nil, args...)
				must(b, cmd.Run())
				cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
				peak = max(peak, peakBytes(cmd.ProcessState))
			}
			b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
			b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
		})
	}
}

// peakBytes is an upper bound: on Linux a child starts with its parent's figure.
func peakBytes(state *os.ProcessState) int64 {
	usage, _ := state.SysUsage().(*syscall.Rusage)
	if runtime.GOOS == "darwin" {
		return usage.Maxrss
	}
	return usage.Maxrss << 10
}
