package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// running is a `sidecar serve` that saves only when it is asked to.
type running struct {
	cmd *exec.Cmd
	url string
}

func (b *bench) serve(args ...string) *running {
	s := &running{cmd: b.command(b.sidecar, append([]string{
		"serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--upstream", "http://127.0.0.1:1", "--log-format", "json",
		"--workspace", "work", "--step-checkpoints=false", "--checkpoint-interval", "0s", "--keep-last", "2000",
	}, args...)...)}
	output := must(s.cmd.StderrPipe())
	check(s.cmd.Start())
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var line struct{ Msg, Level, Listen string }
		if json.Unmarshal(lines.Bytes(), &line) != nil || line.Level == "ERROR" {
			s.stop()
			log.Panicf("the sidecar said: %s", lines.Text())
		}
		if line.Listen != "" {
			s.url = "http://" + line.Listen
		}
		if line.Msg == "sidecar ready" {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return s
		}
	}
	panic("the sidecar ended before it was ready")
}

func (s *running) stop() {
	_ = s.cmd.Process.Signal(syscall.SIGTERM)
	_ = s.cmd.Wait()
}

// checkpoint returns how long it took to read the workspace and commit it.
func (s *running) checkpoint() time.Duration {
	began := time.Now()
	resp, err := http.Post(s.url+"/_sidecar/checkpoint?force=true", "", nil)
	check(err)
	defer resp.Body.Close()
	if body := string(must(io.ReadAll(resp.Body))); !strings.Contains(body, `"committed"`) {
		log.Panicf("the checkpoint gave %s", body)
	}
	return time.Since(began)
}

// memory returns a field of the process's status, such as VmRSS.
func (s *running) memory(field string) size {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid)))
	return size(must(strconv.Atoi(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1])))) << 10
}

// steps times some steps of ten edits each, on a new run.
func (b *bench) steps(editTen func(), count int) (times []time.Duration) {
	b.remove("store", "state")
	s := b.serve()
	defer s.stop()
	s.checkpoint()
	syscall.Sync()
	for range count {
		editTen()
		times = append(times, s.checkpoint())
	}
	return times
}

// step compares a running sidecar with what agents do for themselves: a commit
// to a git repository outside the workspace.
func (b *bench) step() {
	editTen := b.copyTree()
	measure(b.command("git", "init", "--quiet"))
	commit := func() time.Duration {
		add, _ := measure(b.command("git", "add", "--all", "--force"))
		commit, _ := measure(b.command("git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0", "commit", "--quiet", "-m", "step"))
		return add + commit
	}
	// Git reads again the files that are from the same second as its index.
	time.Sleep(time.Second)
	commit()
	s := b.serve()
	defer s.stop()
	loneRow("A running sidecar: memory before any checkpoint", s.memory("VmRSS"), "")
	loneRow("A running sidecar: first save, paced", s.checkpoint(), "")
	var ours, git []time.Duration
	for range 7 * b.rounds {
		editTen()
		syscall.Sync()
		ours, git = append(ours, s.checkpoint()), append(git, commit())
	}
	row("A running sidecar: a step of ten edits", median(ours), "git", median(git), "1×")
	time.Sleep(5 * time.Second)
	loneRow("A running sidecar: memory between steps", s.memory("VmRSS"), "")
	loneRow("A running sidecar: peak memory", s.memory("VmHWM"), "under 128 MiB")
}

// history keeps every generation, which is harder than the default retention.
func (b *bench) history() {
	times := b.steps(b.copyTree(), 1010)
	row("The thousandth step", median(times[990:]), "the tenth", median(times[:20]), "1×")
	took, _ := b.restoreExactly()
	loneRow("Restore after a thousand steps", took, "")
}

// stutter measures how late tokens arrive while the whole tree is being saved, and while steps are read.
func (b *bench) stutter() {
	editTen := b.copyTree()
	epoch := time.Now()
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		for ; r.Context().Err() == nil; time.Sleep(2 * time.Millisecond) {
			fmt.Fprintf(w, "data: {\"id\":\"c\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\"@%d\"}}]}\n\n", time.Since(epoch))
			_ = http.NewResponseController(w).Flush()
		}
	}))
	defer model.Close()

	var idle, saving, stepping, reads []time.Duration
	for range b.rounds {
		b.remove("store", "state")
		syscall.Sync()
		s := b.serve("--upstream", model.URL, "--step-checkpoints", "--transcript-delay", "0s")
		idle = append(idle, s.delaysDuring(epoch, func() { time.Sleep(2 * time.Second) })...)
		saving = append(saving, s.delaysDuring(epoch, func() { s.checkpoint() })...)
		for range 10 {
			editTen()
			stepping = append(stepping, s.delaysDuring(epoch, func() { reads = append(reads, s.stepRead()) })...)
		}
		s.stop()
	}
	row("A token's median delay during a first save", median(saving), "at rest", median(idle), "")
	row("A token's p99 delay during a first save", quantile(saving, 0.99), "at rest", quantile(idle, 0.99), "")
	row("A token's median delay while a step is read", median(stepping), "at rest", median(idle), "")
	row("A token's p99 delay while a step is read", quantile(stepping, 0.99), "at rest", quantile(idle, 0.99), "")
	loneRow("That read", median(reads), "")
}

// stepRead returns how long tool calls would wait for the workspace to be read.
func (s *running) stepRead() time.Duration {
	began := time.Now()
	for _, state := range []string{"idle", "busy"} {
		check(must(http.Post(s.url+"/_sidecar/agent-state", "", strings.NewReader(`{"state":"`+state+`"}`))).Body.Close())
	}
	return time.Since(began)
}

// delaysDuring streams an answer whose tokens hold the time at which they were sent.
func (s *running) delaysDuring(epoch time.Time, work func()) (delays []time.Duration) {
	resp, err := http.Post(s.url+"/v1/chat/completions", "application/json",
		strings.NewReader(`{"model":"m","stream":true,"messages":[{"role":"user","content":"go"}]}`))
	check(err)
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
			var sent time.Duration
			_, stamp, _ := strings.Cut(lines.Text(), "@")
			if _, err := fmt.Sscanf(stamp, "%d", &sent); err == nil {
				delays = append(delays, time.Since(epoch)-sent)
			}
		}
	})
	work()
	resp.Body.Close()
	reading.Wait()
	return delays
}
