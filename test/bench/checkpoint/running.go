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

// running is a `sidecar serve`. By default it saves only when it is asked to.
type running struct {
	cmd *exec.Cmd
	url string
	// committed gets the number of files that each step's generation had to read.
	committed chan int
}

func (b *bench) serve(args ...string) *running {
	s := &running{committed: make(chan int, 1), cmd: b.command(b.sidecar, append([]string{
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
			go s.follow(lines)
			return s
		}
	}
	panic("the sidecar ended before it was ready")
}

// follow reads the log to its end.
func (s *running) follow(lines *bufio.Scanner) {
	defer close(s.committed)
	for lines.Scan() {
		var line struct {
			Level, Trigger, Outcome string
			ChangedFiles            int `json:"changed_files"`
		}
		if json.Unmarshal(lines.Bytes(), &line) != nil || line.Level != "INFO" || strings.Contains(lines.Text(), "steps look at every file") {
			log.Printf("the sidecar said: %s", lines.Text())
		}
		if line.Trigger == "step" && line.Outcome == "committed" {
			select {
			case s.committed <- line.ChangedFiles:
			default:
			}
		}
	}
}

func (s *running) stop() {
	_ = s.cmd.Process.Signal(syscall.SIGTERM)
	_ = s.cmd.Wait()
}

// checkpoint returns how long it took to read the workspace and commit it.
func (s *running) checkpoint() time.Duration {
	began := time.Now()
	if answer := s.save(); !strings.Contains(answer, `"committed"`) {
		s.stop()
		log.Panicf("the checkpoint gave %s", answer)
	}
	return time.Since(began)
}

// save asks for a checkpoint, and returns the answer.
func (s *running) save() string {
	resp, err := http.Post(s.url+"/_sidecar/checkpoint?force=true", "", nil)
	check(err)
	defer resp.Body.Close()
	return string(must(io.ReadAll(resp.Body)))
}

// memory returns a field of the process's status, such as VmRSS.
func (s *running) memory(field string) size {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid)))
	return size(must(strconv.Atoi(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1])))) << 10
}

// tokenModel streams without end. Each token holds the time since epoch at which it was sent.
func tokenModel(epoch time.Time) *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		for ; r.Context().Err() == nil; time.Sleep(2 * time.Millisecond) {
			fmt.Fprintf(w, "data: {\"id\":\"c\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\"@%d\"}}]}\n\n", time.Since(epoch))
			_ = http.NewResponseController(w).Flush()
		}
	}))
}

// stutter measures how late tokens arrive while the whole tree is being saved, and while steps are read.
func (b *bench) stutter() {
	editTen := b.copyTree()
	epoch := time.Now()
	model := tokenModel(epoch)
	defer model.Close()

	var idle, saving, stepping, reads []time.Duration
	for range b.rounds {
		b.remove("store", "state")
		syscall.Sync()
		s := b.serve("--upstream", model.URL, "--step-checkpoints")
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
		resp, err := http.Post(s.url+"/_sidecar/agent-state", "", strings.NewReader(`{"state":"`+state+`"}`))
		check(err)
		check(resp.Body.Close())
	}
	return time.Since(began)
}

// delaysDuring streams an answer from a tokenModel.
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
