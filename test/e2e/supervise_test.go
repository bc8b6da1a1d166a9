package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/manual"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

// nightJob is a headless claude that nobody watches. It is a script, in which $n
// counts its starts and "work" runs the fake agent.
type nightJob struct {
	*laptop
	url, store, agent string
}

func newNightJob(t *testing.T, script string, turns ...fm.Turn) *nightJob {
	j := &nightJob{laptop: newLaptop(t), store: t.TempDir(), agent: filepath.Join(t.TempDir(), "claude")}
	j.model = fm.Script(turns...)
	j.url = sidecartest.Upstream(t, j.model).URL
	j.env = []string{"HOME=" + j.home, "ANTHROPIC_BASE_URL=" + j.url, "SIDECAR_MAX_RECOVERY_ATTEMPTS=0"}
	self, _ := os.Executable()
	fake := filepath.Join(t.TempDir(), "claude")
	script = fmt.Sprintf("#!/bin/sh\necho >>~/starts; n=$(($(wc -l <~/starts)))\nwork() { %q \"$@\"; }\n%s\n", fake, script)
	// By a process of its own: a file that we had open for writing might be busy in another test's child.
	if out, err := exec.Command("sh", "-ec", `ln -s "$0" "$1"; printf %s "$2" >"$3"; chmod +x "$3"`, self, fake, script, j.agent).CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	return j
}

func (j *nightJob) under(command string, flags []string, args ...string) *exec.Cmd {
	if args == nil {
		args = []string{"-p", "Count."}
	}
	cmd := binary.Command(j.t, j.env, slices.Concat([]string{command}, flags, []string{"--", j.agent}, args)...)
	cmd.Dir, cmd.SysProcAttr = j.project, &syscall.SysProcAttr{Setsid: true}
	return cmd
}

func (j *nightJob) run(flags string, args ...string) *exec.Cmd {
	return j.under("run", append([]string{"--store", j.store, "--run-id", "job"}, strings.Fields(flags)...), args...)
}

func (j *nightJob) wrap(flags string) (*exec.Cmd, *sidecartest.Sidecar) {
	state := j.t.TempDir()
	sidecar := binary.Serve(j.t, j.env[2:], "--upstream", j.url, "--workspace", j.project, "--state-dir", state, "--store", j.store, "--run-id", "job")
	sidecar.WaitReady()
	cmd := j.under("wrap", append([]string{"--agent-dir", state + "/agent"}, strings.Fields(flags)...))
	cmd.Env = append(slices.DeleteFunc(cmd.Env, func(v string) bool { return strings.HasPrefix(v, "ANTHROPIC_") }), "SIDECAR_URL="+sidecar.URL)
	return cmd, sidecar
}

// wantVerdict takes the state, the cause and the restarts' causes.
func (j *nightJob) wantVerdict(want string) {
	j.t.Helper()
	var report struct {
		State, Cause string
		Restarts     []struct {
			Time  time.Time
			Cause string
		}
	}
	out, _ := binary.Command(j.t, nil, "report", "--store", j.store, "--run-id", "job", "--json").Output()
	_ = json.Unmarshal(out, &report)
	got := report.State + " " + report.Cause
	for _, r := range report.Restarts {
		if !r.Time.IsZero() {
			got += ", " + r.Cause
		}
	}
	if got != want {
		j.t.Errorf("the report says %q, want %q", got, want)
	}
}

func (j *nightJob) lastPrompt() string {
	requests := j.model.Requests()
	messages := requests[len(requests)-1].Messages
	return messages[len(messages)-1].Text
}

func counts() fm.Turn { return fm.Call("count", `{"n":1}`) }

func TestHowAHeadlessAgentsEndIsJudged(t *testing.T) {
	const plain, hides = `work "$@"`, `work "$@"; exit 0`
	done, quit := fm.Say("Done."), fm.Call("quit", "{}")
	quota := fm.Refuse(429).Body(`{"error":{"type":"usage_limit_reached","resets_at":4102444800}}`)
	for name, c := range map[string]struct {
		script, flags string
		turns         []fm.Turn
		code          int
		verdict, says string
	}{
		"an answer":          {plain, "", []fm.Turn{counts(), done}, 0, "finished answered", "1 step, 2 files changed"},
		"a late file":        {`work "$@"; sleep 1; echo >late`, "", []fm.Turn{counts(), done}, 0, "finished answered", "1 step, 3 files changed"},
		"an outage":          {plain, "--max-restarts 0", []fm.Turn{counts(), fm.Refuse(529), done}, 0, "finished answered, overloaded", "will be resumed at"},
		"a lasting outage":   {hides, "--max-wait 1s", []fm.Turn{fm.Refuse(503).Header("Retry-After", "3600")}, 11, "failed overloaded", "later than --max-wait of 1s"},
		"no waiting":         {plain, "--max-wait 0", []fm.Turn{fm.Refuse(500)}, 1, "failed server_error", "--max-wait is 0"},
		"endless retries":    {`until work "$@"; do sleep 0.1; done`, "--max-wait 1s", []fm.Turn{fm.Refuse(503)}, 11, "failed overloaded", "outlasted --max-wait"},
		"a spent quota":      {plain, "", []fm.Turn{quota}, 1, "failed quota", "2100-01-01 00:00:00 UTC"},
		"a bad key":          {plain, "", []fm.Turn{fm.Refuse(401)}, 1, "failed key_refused", ""},
		"a hidden bad key":   {hides, "", []fm.Turn{fm.Refuse(401)}, 11, "failed key_refused", ""},
		"its own error":      {`work "$@"; exit 5`, "", []fm.Turn{done}, 5, "failed agent_error", "exited with code 5"},
		"a kill":             {`[ $n = 2 ] || { printf half; kill -9 $$; }; work "$@"`, "", []fm.Turn{done}, 0, "finished answered, crash", "half\nsidecar: the agent was killed by signal 9"},
		"only kills":         {`kill -9 $$`, "--max-restarts 2", []fm.Turn{done}, 137, "failed crash, crash, crash", "--max-restarts allows 2"},
		"only early exits":   {plain, "--max-restarts 1", []fm.Turn{quit}, 11, "failed unfinished, unfinished", "last step's results"},
		"exits with steps":   {plain, "--max-restarts 1", []fm.Turn{quit, counts(), quit, done}, 0, "finished answered, unfinished, unfinished", ""},
		"an empty answer":    {plain, "", []fm.Turn{fm.Say(" "), done}, 0, "finished answered, empty_answer", ""},
		"a cut-off answer":   {plain, "", []fm.Turn{done.MaxTokens(), done}, 0, "finished answered, unfinished", ""},
		"only hangs":         {`exec sleep 600`, "--max-idle 200ms --max-restarts 1", []fm.Turn{done}, 11, "failed hung, hung", "printed nothing for 200ms"},
		"slow but talkative": {`for i in $(seq 30); do echo .; sleep 0.2; done`, "--max-idle 4s", []fm.Turn{done}, 0, "finished exited", ""},
		"a slow model":       {plain, "--max-idle 4s", []fm.Turn{done.After(6 * time.Second)}, 0, "finished answered", ""},
		"a long tool":        {`work "$@"; sleep 6; exit 5`, "--max-idle 4s", []fm.Turn{quit}, 5, "failed agent_error", ""},
		"a limit":            {hides, "--max-run-steps 1", []fm.Turn{counts()}, 11, "stopped max_run_steps", ""},
		"out of time":        {`exec sleep 600`, "--max-run-time 1s", []fm.Turn{done}, 11, "stopped max_run_time", "--max-run-time allows 1s"},
	} {
		for _, command := range []string{"run", "wrap"} {
			if command == "wrap" && strings.Contains(c.flags, "steps") {
				continue
			}
			t.Run(name+"/"+command, func(t *testing.T) {
				j := newNightJob(t, c.script, c.turns...)
				cmd, stop := j.run(c.flags), func() int { return 0 }
				if command == "wrap" {
					var sidecar *sidecartest.Sidecar
					cmd, sidecar = j.wrap(c.flags)
					stop = sidecar.Stop
				}
				out := j.finish(cmd, c.code, c.says)
				if last := `(?:^|\n)sidecar: run job ` + strings.Fields(c.verdict)[0] + `: .* steps?, .* changed, .*, cost .*; see: sidecar report --store \S+ --run-id job\n$`; !regexp.MustCompile(last).MatchString(out) {
					t.Errorf("the last line is wrong:\n%s", out)
				}
				stop()
				j.wantVerdict(c.verdict)
			})
		}
	}
}

func TestAnUnknownProgramIsJudgedButKeepsItsCode(t *testing.T) {
	j := newNightJob(t, `sleep 0.5; work "$@"; exit 0`, fm.Refuse(503))
	j.finish(j.run("--agent none --max-idle 50ms"), 0, "run job failed")
	j.wantVerdict("failed overloaded")
}

func TestAResumeTellsOfTheCallThatWasRunning(t *testing.T) {
	for _, flags := range []string{"", "--no-checkpoints"} {
		t.Run(flags, func(t *testing.T) {
			j := newNightJob(t, `work "$@"`, counts(), fm.Call("quit", "{}"), fm.Say("Done."))
			j.finish(j.run(flags), 0, "2 steps, 1 restart")
			if prompt, last := j.lastPrompt(), j.model.Requests()[2]; !strings.Contains(prompt, "Step 2: quit") || last.Steps() != 1 || last.Messages[0].Text != "Count." {
				t.Errorf("the model got %+v", last.Messages)
			}
			if flags == "" {
				j.finish(binary.Command(t, nil, "report", "--store", j.store, "--run-id", "job", "--step", "2"), 0, ": unfinished")
			}
		})
	}
}

func TestAnAgentThatStartsAfreshGetsItsInputAgain(t *testing.T) {
	j := newNightJob(t, `cat >input; [ $n = 2 ] || kill -9 $$; work "$@"`, fm.Say("Done."))
	cmd := j.run("")
	cmd.Stdin = strings.NewReader("the diff")
	j.finish(cmd, 0, "1 restart")
	podWantFiles(t, j.project, "input", "the diff", "answer.txt", "Done.")
}

func TestAHungAgentIsEndedWithItsChildren(t *testing.T) {
	j := newNightJob(t, `work "$@"; trap '' TERM; (sleep 600 & echo $! >>~/children); env -i sleep 600 & echo $! >>~/children; wait`, fm.Say("Done."))
	j.finish(j.run("--max-idle 4s"), 0, "")
	j.wantVerdict("finished hung")
	children, _ := os.ReadFile(filepath.Join(j.home, "children"))
	if len(strings.Fields(string(children))) != 2 {
		t.Fatalf("the children are %q", children)
	}
	for child := range strings.FieldsSeq(string(children)) {
		if state, _ := exec.Command("ps", "-o", "stat=", "-p", child).Output(); len(state) > 0 && state[0] != 'Z' {
			pid, _ := strconv.Atoi(child)
			t.Errorf("a child lives on: %s %v", state, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
}

func TestAFinishedRunGivesOneResultAndIsNotDoneTwice(t *testing.T) {
	j := newNightJob(t, `work "$@"; echo "{\"start\":$n}"`, counts(), fm.Say(""), fm.Say("Done."))
	for i, c := range []struct {
		prompt, result string
		requests       int
	}{{"Count.", `{"start":2}`, 3}, {"Count.", `{"start":2}`, 3}, {"Count.", `{"start":2}`, 3}, {"More.", `{"start":3}`, 4}} {
		j.project = t.TempDir()
		out, err := j.run("--restore", "--output-format", "json", "-p", c.prompt).Output()
		if err != nil || string(out) != c.result+"\n" || len(j.model.Requests()) != c.requests {
			t.Fatalf("try %d: %v, %q after %d requests", i, err, out, len(j.model.Requests()))
		}
		podWantFiles(t, j.project, "count.txt", "1\n", "answer.txt", "Done.")
		j.wantVerdict("finished answered, empty_answer")
	}
}

func TestOtherInputBesideTheSamePromptIsANewTask(t *testing.T) {
	j := newNightJob(t, `cat >input; work "$@"`, fm.Say("Done."))
	for i, input := range []string{"one diff", "one diff", "another"} {
		j.project = t.TempDir()
		cmd, file := j.run("--restore"), filepath.Join(t.TempDir(), "input")
		podWrite(t, file, input)
		cmd.Stdin, _ = os.Open(file)
		j.finish(cmd, 0, "run job finished")
		podWantFiles(t, j.project, "input", input, "answer.txt", "Done.")
		if n := len(j.model.Requests()); n != max(i, 1) || !strings.HasPrefix(j.lastPrompt(), "Count.") {
			t.Fatalf("try %d: %d requests, the last with %q", i, n, j.lastPrompt())
		}
	}
}

func TestANewPodDoesNotRepeatAFinishedTask(t *testing.T) {
	j := newNightJob(t, `work "$@"`, counts(), fm.Say("Done."))
	for range 2 {
		j.project = t.TempDir()
		cmd, sidecar := j.wrap("")
		j.finish(cmd, 0, "run job finished")
		sidecar.Kill()
	}
	if n := len(j.model.Requests()); n != 2 {
		t.Errorf("the model got %d requests", n)
	}
}

func TestAWrapperIsNotGivenAnotherAgentsVerdict(t *testing.T) {
	j := newNightJob(t, `[ $n = 2 ] || { echo waiting; read -r _; exit 5; }; work "$@"`, fm.Say("Done."))
	first, _ := j.wrap("")
	second := exec.Command(first.Path, first.Args[1:]...)
	second.Dir, second.Env = first.Dir, first.Env
	s := j.piped(first)
	s.line("waiting")
	j.finish(second, 0, "run job finished")
	fmt.Fprintln(s.keys)
	s.line("is unknown")
	if _ = first.Wait(); first.ProcessState.ExitCode() != 5 {
		t.Error(first.ProcessState)
	}
}

func TestAWaitIsSeenAndStopsAtASignal(t *testing.T) {
	j := newNightJob(t, `echo streamed; read -r _; work "$@"`, fm.Refuse(529).Header("Retry-After", "1800"))
	cmd, sidecar := j.wrap("")
	s := j.piped(cmd)
	s.line("streamed")
	fmt.Fprintln(s.keys)
	until := s.line("will be resumed at")
	if at, err := time.Parse(time.DateTime+" UTC", until); err != nil || time.Until(at) < 25*time.Minute {
		t.Errorf("it waits until %s: %v", until, err)
	}
	j.finish(binary.Command(t, nil, "status", "--admin-listen", strings.TrimPrefix(sidecar.AdminURL, "http://")), 0, "more: the agent's last model call failed (overloaded)")
	sidecar.WaitReady()
	sidecar.WaitLog("waiting out an outage")
	if _, page := sidecar.Admin("/metrics"); !strings.Contains(page, `sidecar_run_waits_total{cause="overloaded"} 1`) {
		t.Error("the wait is not counted")
	}
	_ = cmd.Process.Signal(syscall.SIGTERM)
	s.wantExit(143)
	sidecar.Stop()
	j.wantVerdict("stopped signal")
}

func TestOnlyAFailedRunReachesSentry(t *testing.T) {
	for want, last := range map[int]fm.Turn{0: fm.Say("Done."), 1: fm.Refuse(401)} {
		t.Run(fmt.Sprint(want), func(t *testing.T) {
			j, backend := newNightJob(t, `work "$@"`, fm.Refuse(503), last), telemetrytest.Start(t)
			j.env = append(j.env, "SENTRY_DSN="+backend.DSN)
			j.finish(j.run(""), want, "1 restart")
			if events := backend.Received().Events; len(events) != want || want == 1 && !slices.Contains(events[0].Fingerprint, "key_refused") {
				t.Errorf("Sentry got %+v", events)
			}
		})
	}
}

// A shell that runs more than one command passes no signal on, and dies of the second.
func TestTheRecipeAsOneScriptSavesWhenItsJobIsCancelled(t *testing.T) {
	j := newNightJob(t, `trap '' INT TERM; work "$@"; echo half >tool; echo in the tool; sleep 600`, fm.Call("quit", "{}"))
	cmd := j.run("")
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-ec", regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(manual.Read(t, "docs/ci.md").Text)[1]}
	cmd.Env = append(cmd.Env, "CI=true", "BUCKET="+j.store, "JOB_ID=7", "TASK=Count.",
		"PATH="+filepath.Dir(string(binary))+":"+filepath.Dir(j.agent)+":"+os.Getenv("PATH"))
	j.piped(cmd).line("in the tool")
	_ = cmd.Process.Signal(syscall.SIGTERM)
	podEventually(t, "the run has stopped, with its work saved", func() bool {
		report, _ := binary.Command(t, nil, "report", "--store", j.store, "--run-id", "ci-7").Output()
		return strings.Contains(string(report), "Run ci-7 stopped")
	})
	j.finish(binary.Command(t, nil, "checkpoint", "diff", "--store", j.store, "--run-id", "ci-7", "1", "newest"), 0, "tool")
}

// A hosted runner sends the step's shell SIGINT, and SIGTERM if that lives on.
func TestTheRecipeSavesWhenItsJobIsCancelled(t *testing.T) {
	j := newNightJob(t, `trap '' INT TERM; work "$@"; echo half >tool; echo in the tool; sleep 600`, fm.Call("quit", "{}"))
	recipe := regexp.MustCompile(`- run: (.*sidecar run .*)`).FindStringSubmatch(manual.Read(t, "docs/ci.md").Text)[1]
	step := filepath.Join(j.home, "step.sh")
	podWrite(t, step, recipe+"\n")
	cmd := j.run("")
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-e", step}
	cmd.Env = append(cmd.Env, "SIDECAR_STORE="+j.store, "SIDECAR_RUN_ID=job", "TASK=Count.",
		"PATH="+filepath.Dir(string(binary))+":"+filepath.Dir(j.agent)+":"+os.Getenv("PATH"))
	s := j.piped(cmd)
	s.line("in the tool")
	_ = cmd.Process.Signal(syscall.SIGINT)
	s.wantExit(137)
	j.wantVerdict("stopped interrupt")
	j.finish(binary.Command(t, nil, "checkpoint", "diff", "--store", j.store, "--run-id", "job", "1", "newest"), 0, "tool")
}
