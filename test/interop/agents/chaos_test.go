//go:build interop

package agents_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

const chaosSteps = 30

// A trouble begins at the first request that has so many steps done.
type trouble struct {
	name string
	at   int
}

// chaos is a task whose every step writes one file, and a model that makes trouble on the way.
type chaos struct {
	*pod
	user   user
	outage time.Duration

	mu    sync.Mutex
	began map[trouble]time.Time
	// victim is the agent's process when the answers became empty. They stay so for as long as it lives.
	victim int
	froze  chan struct{}
}

func newChaos(t *testing.T, u user, outage time.Duration, troubles ...trouble) (c *chaos, url string) {
	c = &chaos{pod: newPod(t), user: u, outage: outage, began: map[trouble]time.Time{}, froze: make(chan struct{})}
	c.env = u.env
	return c, newScript(t, func(req fm.Request, _ int) fm.Turn {
		done := stepsDone(req)
		for _, tr := range troubles {
			if tr.at != done {
				continue
			}
			if turn, troubled := c.make(tr); troubled {
				return turn
			}
		}
		if done == chaosSteps {
			return fm.Say(conclusion)
		}
		return u.shell(fm.Turn{}, fmt.Sprintf(`printf 'ran-%%s\n' %d | tee step-%[1]d`, done+1))
	}).url
}

func (c *chaos) make(tr trouble) (_ fm.Turn, troubled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	first, agent := c.began[tr].IsZero(), c.agentProcesses()
	if first {
		c.began[tr] = time.Now()
	}
	switch {
	case tr.name == "outage":
		return fm.Refuse(503), time.Since(c.began[tr]) < c.outage
	case tr.name == "empty" && first:
		c.victim = agent[0]
		fallthrough
	case tr.name == "empty":
		return fm.Say(""), slices.Contains(agent, c.victim)
	case tr.name == "kill" && first:
		_ = syscall.Kill(agent[0], syscall.SIGKILL)
	case tr.name == "hang" && first:
		for _, pid := range agent {
			_ = syscall.Kill(pid, syscall.SIGSTOP)
		}
		close(c.froze)
	}
	return fm.Turn{}, false
}

// agentProcesses returns those at work in the pod's workspace, but for the sidecar. The first is the kernel's choice when memory runs out.
func (p *pod) agentProcesses() (pids []int) {
	all, _ := procfs.AllProcs()
	size := map[int]int{}
	for _, process := range all {
		dir, _ := process.Cwd()
		program, _ := process.Executable()
		if stat, err := process.Stat(); err == nil && dir == p.workspace && program != string(binary) {
			pids, size[process.PID] = append(pids, process.PID), stat.RSS
		}
	}
	slices.SortFunc(pids, func(a, b int) int { return size[b] - size[a] })
	return pids
}

func (c *chaos) undisturbed() bool {
	files, _ := filepath.Glob(filepath.Join(c.workspace, "step-*"))
	for n := 1; n <= chaosSteps; n++ {
		if c.read(fmt.Sprint("step-", n)) != fmt.Sprintf("ran-%d\n", n) {
			return false
		}
	}
	return len(files) == chaosSteps
}

// verdict is what the report says of a run, and what the command did.
type verdict struct {
	State, Cause, Reason string
	Restarts             []struct{ Cause string }
	code                 int
	output               string
}

func (v verdict) causes() (causes []string) {
	for _, r := range v.Restarts {
		causes = append(causes, r.Cause)
	}
	return causes
}

func (p *pod) supervised(store string, flags, agent []string) []string {
	return slices.Concat([]string{string(binary), "run", "--store", store, "--run-id", "task"}, flags, []string{"--"}, agent)
}

func (p *pod) verdict(store, output string, ended error) (v verdict) {
	p.t.Helper()
	report, err := exec.Command(string(binary), "report", "--store", store, "--run-id", "task", "--json").Output()
	check(p.t, err)
	check(p.t, json.Unmarshal(report, &v))
	v.code, v.output = exitCode(ended), output
	return v
}

func exitCode(err error) int {
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // as Run returns it
		return exit.ExitCode()
	}
	return 0
}

func (p *pod) supervise(flags, agent []string) verdict {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), 15*sidecartest.Patience)
	defer cancel()
	store := p.t.TempDir()
	output, err := p.run(ctx, p.supervised(store, flags, agent)...)
	return p.verdict(store, output, err)
}

// The agents' own retries are off here, so that a short outage ends them.
func TestATaskIsDoneThroughEveryKindOfTrouble(t *testing.T) {
	t.Parallel()
	for name, format := range map[string][]string{"claude": {"--output-format", "json"}, "codex": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := userNamed(name)
			c, url := newChaos(t, u, 2*time.Second, trouble{"outage", 5}, trouble{"kill", 12}, trouble{"empty", 19}, trouble{"hang", 26})
			file, settings := u.settings(url)
			if c.env = with(c.env, "CLAUDE_CODE_MAX_RETRIES=0"); name == "codex" {
				settings += "request_max_retries = 0\nstream_max_retries = 0\n"
			}
			c.write(file, settings)
			// A busy machine can make a start look like a hang, which costs only one more restart.
			v := c.supervise([]string{"--max-recovery-attempts", "0", "--max-idle", "4s", "--max-restarts", "20", "--transcript-delay", "0s"},
				slices.Concat(u.command, format, []string{prompt}))
			if !c.undisturbed() || v.State != "finished" || v.code != 0 || strings.Count(v.output, conclusion) != 1 || format != nil && !json.Valid([]byte(v.output)) {
				t.Errorf("got %+v; the files are those of an undisturbed run: %v", v, c.undisturbed())
			}
			for _, cause := range []string{"overloaded", "crash", "empty_answer", "hung"} {
				if !slices.Contains(v.causes(), cause) {
					t.Errorf("the restarts were for %v, and none for %s", v.causes(), cause)
				}
			}
		})
	}
}

// TestChaosCounts is what test/interop/agents/chaos runs. The agents have their own retries.
func TestChaosCounts(t *testing.T) {
	if os.Getenv("CHAOS") == "" {
		t.Skip("test/interop/agents/chaos runs it")
	}
	var counts sync.Map
	troubles := []string{"outage", "kill", "empty", "hang"}
	t.Run("all", func(t *testing.T) {
		for _, u := range users() {
			for _, name := range troubles {
				for how, do := range map[string]func(*chaos) string{"alone": (*chaos).alone, "run": (*chaos).underRun} {
					t.Run(u.name+"/"+name+"/"+how, func(t *testing.T) {
						t.Parallel()
						c, url := newChaos(t, u, time.Minute, trouble{name, chaosSteps / 2})
						c.write(u.settings(url))
						if u.name == "gemini" { // with a base URL and no such setting it does not start
							c.write(".gemini/settings.json", `{"security":{"auth":{"selectedType":"gemini-api-key"}}}`)
						}
						result := do(c)
						if len(c.began) == 0 {
							t.Error("it ended before the trouble")
						}
						t.Log(result)
						counts.Store(u.name+name+how, result)
					})
				}
			}
		}
	})
	table := "| Agent, alone / under `run` | " + strings.Join(troubles, " | ") + " |\n"
	for _, u := range users() {
		table += "| " + u.name
		for _, name := range troubles {
			alone, _ := counts.Load(u.name + name + "alone")
			under, _ := counts.Load(u.name + name + "run")
			table += fmt.Sprintf(" | %v / %v", alone, under)
		}
		table += " |\n"
	}
	t.Log("\n" + table)
}

func (c *chaos) alone() string {
	ctx, cancel := context.WithTimeout(c.t.Context(), 15*sidecartest.Patience)
	defer cancel()
	go func() {
		select {
		case <-c.froze: // nothing will wake it
			cancel()
		case <-ctx.Done():
		}
	}()
	// A namespace's first process is spared its own signals, and so would end otherwise than an agent does.
	_, err := c.run(ctx, slices.Concat([]string{"sh", "-c", `cd / && (cd "$OLDPWD" && exec "$@"); exit`, "sh"}, c.user.command, []string{prompt})...)
	switch {
	case ctx.Err() != nil:
		return "hangs"
	case c.undisturbed() && err == nil:
		return "done"
	}
	return fmt.Sprint("exit ", exitCode(err))
}

func (c *chaos) underRun() string {
	v := c.supervise([]string{"--max-idle", "60s"}, with(c.user.command, prompt))
	if !c.undisturbed() || v.State != "finished" || v.code != 0 {
		c.t.Errorf("got %+v", v)
		return v.State + ", " + v.Cause
	}
	c.t.Log("restarts:", v.causes())
	return "done"
}
