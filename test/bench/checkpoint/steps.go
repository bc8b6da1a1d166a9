package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"time"
)

// toolTime lies between two steps. An agent's are further apart, so that fewer of its files count as recent.
const toolTime = 300 * time.Millisecond

// An agent takes steps through a sidecar, with a model that calls a tool at once.
type agent struct {
	*running
	model   *httptest.Server
	editTen func()
	steps   int
	// note, if set, writes a record to the agent's transcript. A result's follows its request by lateBy.
	note   func(record string)
	lateBy time.Duration
	// waits last from a model request to its tool call, and commits until the step is in the store.
	waits, commits []time.Duration
}

func (b *bench) startAgent(editTen func()) *agent {
	a := &agent{editTen: editTen}
	a.model = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, `data: {"id":"c","choices":[{"index":0,"delta":{"tool_calls":[%s]},"finish_reason":"tool_calls"}]}`+"\n\ndata: [DONE]\n\n",
			toolCall(r.Header.Get("Step")))
	}))
	a.running = b.serve("--upstream", a.model.URL, "--step-checkpoints")
	return a
}

func toolCall(step string) string {
	return fmt.Sprintf(`{"index":0,"id":"call_%s","type":"function","function":{"name":"edit","arguments":"{\"step\":%[1]s}"}}`, step)
}

func (a *agent) stop() {
	a.running.stop()
	a.model.Close()
}

// step edits ten files, and reports that to the model.
func (a *agent) step() {
	messages := `{"role":"user","content":"go"}`
	if a.steps > 0 {
		messages += fmt.Sprintf(`,{"role":"assistant","tool_calls":[%s]},{"role":"tool","tool_call_id":"call_%d","content":"done %[2]d"}`,
			toolCall(fmt.Sprint(a.steps)), a.steps)
	}
	result := fmt.Sprintf(`{"role":"tool","tool_call_id":"call_%d","content":"done"}`, a.steps)
	a.steps++
	request := must(http.NewRequest(http.MethodPost, a.url+"/v1/chat/completions", strings.NewReader(`{"model":"m","stream":true,"messages":[`+messages+`]}`)))
	request.Header = http.Header{"Content-Type": {"application/json"}, "Step": {fmt.Sprint(a.steps)}}
	a.editTen()
	// Nobody pays for writing out another's files.
	syscall.Sync()

	began := time.Now()
	if a.note != nil {
		time.AfterFunc(a.lateBy, func() { a.note(result) })
		defer a.note(toolCall(fmt.Sprint(a.steps)))
	}
	resp, err := http.DefaultClient.Do(request)
	check(err)
	defer resp.Body.Close()
	if answer := string(must(io.ReadAll(resp.Body))); !strings.Contains(answer, fmt.Sprint("call_", a.steps)) {
		log.Panicf("the answer was %s", answer)
	}
	a.waits = append(a.waits, time.Since(began))
	select {
	case read := <-a.committed:
		// A file may have been picked twice.
		if read < 8 {
			log.Panicf("a step of ten edits read %d files", read)
		}
	case <-time.After(time.Minute):
		log.Panic("a step was not committed")
	}
	if a.commits = append(a.commits, time.Since(began)); a.steps == 1 {
		a.waits, a.commits = nil, nil // that request brought no results
	}
}

// work takes some steps after a first save.
func (a *agent) work(steps int, between func()) {
	for len(a.commits) < steps {
		a.step()
		between()
	}
}

func runTool() { time.Sleep(toolTime) }

// letAge waits until no file is recent any more, to the sidecar or to git.
func letAge() {
	syscall.Sync()
	time.Sleep(2 * time.Second)
}

// step compares a running sidecar with what agents do for themselves: a commit
// to a git repository outside the workspace.
func (b *bench) step() {
	editTen := b.copyTree()
	measure(b.command("git", "init", "--quiet"))
	var git []time.Duration
	commit := func() {
		add, _ := measure(b.command("git", "add", "--all", "--force"))
		commit, _ := measure(b.command("git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0", "commit", "--quiet", "-m", "step"))
		git = append(git, add+commit)
		runTool()
	}
	letAge()
	commit()
	a := b.startAgent(editTen)
	defer a.stop()
	loneRow("A running sidecar: memory before any checkpoint", a.memory("VmRSS"), "")
	loneRow("A running sidecar: first save", a.checkpoint(), "")
	a.work(5*b.rounds, commit)
	row("A step of ten edits, until it is stored", median(a.commits), "git", median(git[1:]), "0.2×")
	row("A step of ten edits, the tool call's wait", median(a.waits), "git", median(git[1:]), "")
	loneRow("A running sidecar: memory between steps", a.memory("VmRSS"), "")
	loneRow("A running sidecar: peak memory", a.memory("VmHWM"), "under 128 MiB")
	a.keepTranscript(b.path("work/transcript.jsonl"))
	for _, a.lateBy = range []time.Duration{0, 50 * time.Millisecond} {
		a.commits = nil
		a.work(5*b.rounds, runTool)
		loneRow(fmt.Sprintf("The same step, until it is stored, if its transcript is written after %v", a.lateBy), median(a.commits), "under 100 ms")
	}
	a.checkpoint()
	b.restoreExactly()
}

// keepTranscript declares one, and has each call and each result written to it.
func (a *agent) keepTranscript(path string) {
	resp, err := http.Post(a.url+"/_sidecar/declare", "", strings.NewReader(fmt.Sprintf(`{"kind":"transcript","path":%q}`, path)))
	check(err)
	check(resp.Body.Close())
	a.note = func(record string) {
		file := must(os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
		must(fmt.Fprintln(file, record))
		check(file.Close())
	}
}

// history keeps every generation, which is harder than the default retention.
func (b *bench) history() {
	a := b.startAgent(b.copyTree())
	defer a.stop()
	letAge()
	a.checkpoint()
	a.work(1010, runTool)
	row("The thousandth step", median(a.commits[990:]), "the tenth", median(a.commits[10:30]), "1×")
	took, _ := b.restoreExactly()
	loneRow("Restore after a thousand steps", took, "")
}
