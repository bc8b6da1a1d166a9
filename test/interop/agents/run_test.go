//go:build interop

package agents_test

import (
	"context"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// script is a model that plays turns for the agent's work, and keeps those requests.
type script struct {
	url string
	mu  sync.Mutex
	got []fm.Request
}

// newScript calls play with each request for work, and with how many came before it with as many steps done.
func newScript(t *testing.T, play func(req fm.Request, try int) fm.Turn) *script {
	s := new(script)
	model := fm.Func(func(req fm.Request) fm.Turn {
		if !isWork(req) {
			return fm.Say(`{"title":"Invoice"}`)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		try := len(slices.DeleteFunc(slices.Clone(s.got), func(old fm.Request) bool { return stepsDone(old) != stepsDone(req) }))
		s.got = append(s.got, req)
		return play(req, try).Resuming()
	})
	s.url = sidecartest.Upstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			w.WriteHeader(http.StatusUpgradeRequired)
			return
		}
		model.ServeHTTP(w, r)
	})).URL
	return s
}

// take returns the requests since the last call.
func (s *script) take(t *testing.T) []fm.Request {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	got := s.got
	if s.got = nil; len(got) == 0 {
		t.Fatal("the model got no request")
	}
	return got
}

// cutStep is the first step, with a cut in its text and then one in its call.
func (u user) cutStep(try int) fm.Turn {
	turn := u.shell(fm.Say("Each line is rounded by itself, I see."), stepCommand(1))
	return []fm.Turn{turn.CutAfter(" rounded", fm.Reset), turn.CutAfter(" tee", fm.Reset), turn}[min(try, 2)]
}

// succeed runs a command that must end with the task's answer.
func (p *pod) succeed(argv ...string) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), 3*sidecartest.Patience)
	defer cancel()
	if output, err := p.run(ctx, argv...); err != nil || !strings.Contains(output, conclusion) {
		p.t.Fatalf("%v, and the answer is %q", err, output)
	}
}

// killWhen runs a command until a condition holds, and then sends all its processes SIGKILL.
func (p *pod) killWhen(what string, now func() bool, argv ...string) {
	p.t.Helper()
	life, kill := context.WithCancel(p.t.Context())
	dead := make(chan struct{})
	defer func() { kill(); <-dead }()
	go func() {
		defer close(dead)
		_, _ = p.run(life, argv...)
	}()
	await(p.t, what, func() bool {
		select {
		case <-dead:
			p.t.Fatalf("it ended before %s", what)
		default:
		}
		return now()
	})
}

// wipe empties the disk. The new home has another path, as another machine's might.
func (p *pod) wipe() {
	check(p.t, os.Rename(p.workspace, filepath.Join(p.t.TempDir(), "lost")))
	check(p.t, os.Rename(p.home, filepath.Join(p.t.TempDir(), "lost")))
	check(p.t, os.Mkdir(p.workspace, 0o700))
	p.home = p.t.TempDir()
}

// deployment is a task whose second step posts to a counter and then hangs. The model
// posts whenever its conversation does not mention the post.
type deployment struct {
	*script
	posts atomic.Int64
	store string
}

func newDeployment(t *testing.T, u user) *deployment {
	d := &deployment{store: t.TempDir()}
	counter := sidecartest.Upstream(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { d.posts.Add(1) })).URL + "/deploy"
	d.script = newScript(t, func(req fm.Request, try int) fm.Turn {
		switch {
		case mentions(req, counter):
			return fm.Say(conclusion)
		case stepsDone(req) == 0:
			return u.cutStep(try)
		case d.posts.Load() > 0:
			return u.shell(fm.Say("Deploying."), "curl -s -X POST "+counter)
		}
		return u.shell(fm.Say("Deploying."), "echo half >> "+journal+"; curl -s -X POST "+counter+"; tail -f /dev/null")
	})
	return d
}

// inSecondStep waits for the first step's checkpoint too: a death before that is another test's.
func (d *deployment) inSecondStep() bool {
	if d.posts.Load() == 0 {
		return false
	}
	listed, _ := exec.Command(string(binary), "checkpoint", "diff", "--store", d.store, "--run-id", "task", "1", "newest").Output()
	return strings.Contains(string(listed), journal)
}

func (d *deployment) wantResumed(t *testing.T, p *pod) {
	t.Helper()
	if first := d.take(t)[0]; stepsDone(first) != 1 || strings.Count(string(first.Body), prompt) == 0 || mentions(first, "earlier attempt") {
		t.Errorf("the agent came back knowing of %d steps, want its prompt and 1:\n%s", stepsDone(first), first.Body[max(len(first.Body)-3000, 0):])
	}
	if p.wantSteps(1); d.posts.Load() != 1 {
		t.Errorf("the counter reads %d", d.posts.Load())
	}
}

func TestTheSameCommandResumesOnAnEmptyMachine(t *testing.T) {
	eachUser(t, func(t *testing.T, u user) {
		d, p := newDeployment(t, u), newPod(t)
		p.env = u.env
		file, settings := u.settings(d.url)
		log := filepath.Join(t.TempDir(), "log")
		command := slices.Concat([]string{string(binary), "run", "--store", d.store, "--run-id", "task", "--restore", "--log-file", log, "--"}, u.command, []string{prompt})

		p.write(file, settings)
		p.killWhen("the post", d.inSecondStep, command...)
		if logged, _ := os.ReadFile(log); strings.Count(string(logged), "recovery=retry") != 2 || len(d.take(t)) != 4 {
			t.Errorf("want two identical retries and no other send; the log:\n%s", logged)
		}
		p.wipe()
		p.write(file, settings)
		p.succeed(command...)
		d.wantResumed(t, p)
		if now, _ := os.ReadFile(filepath.Join(p.home, file)); string(now) != settings {
			t.Errorf("%s is now %s", file, now)
		}
	})
}

// The home is in the workspace here, which is the worst place for its secrets.
func TestAForkTakesFilesAndConversationElsewhere(t *testing.T) {
	eachUser(t, func(t *testing.T, u user) {
		slowUnless(t, u.name == "codex")
		const private, otherWay = "never-in-a-store", "Now try it another way."
		model := newScript(t, func(req fm.Request, try int) fm.Turn {
			switch {
			case mentions(req, otherWay) || stepsDone(req) == 2:
				return fm.Say(conclusion)
			case stepsDone(req) == 0:
				return u.cutStep(try)
			}
			return u.shell(fm.Say("Once more."), stepCommand(2))
		})
		p, store, state := newPod(t), t.TempDir(), t.TempDir()
		p.home = filepath.Join(p.workspace, "home")
		p.env = with(u.env, u.variable(model.url), "XDG_STATE_HOME="+state, "DEPLOY_TOKEN="+private)
		p.write(u.secret, `{"note":{"type":"api_key","key":"`+private+`"}}`)
		p.write(u.elsewhere, `{"said":"`+private+`"}`+"\n")
		run := []string{string(binary), "run", "--store", store, "--hold", "0s"}
		p.succeed(slices.Concat(run, []string{"--run-id", "task", "--"}, u.command, []string{prompt})...)
		if logged, _ := os.ReadFile(filepath.Join(state, "agent-sidecar/logs/task.log")); !strings.Contains(string(logged), "recovery=resume") || len(model.take(t)) != 5 {
			t.Errorf("want a continuation, and no send of the agent's own; the log:\n%s", logged)
		}
		p.wantSteps(2)
		wantNotStored(t, store, private)

		p.workspace = t.TempDir()
		p.succeed(slices.Concat(run, []string{"--from", "task@1", "--"}, u.command, []string{otherWay})...)
		p.wantSteps(1)
		if first := model.take(t)[0]; stepsDone(first) != 1 || !mentions(first, prompt) || mentions(first, "earlier attempt") {
			t.Errorf("the fork knows of %d steps, want its prompt and 1", stepsDone(first))
		}
	})
}

// wantNotStored looks at the generations up to the last step, and at the final one.
func wantNotStored(t *testing.T, store, text string) {
	t.Helper()
	for _, generation := range []string{"1", "3", "newest"} {
		dir := t.TempDir()
		export := exec.Command("sh", "-ec", `"$0" checkpoint export --store "$1" --run-id task --generation "$2" -o "$3/all.tar.zst"; tar -C "$3" -xf "$3/all.tar.zst"`,
			string(binary), store, generation, dir)
		if out, err := export.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		check(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if content, _ := os.ReadFile(path); strings.Contains(string(content), text) {
				t.Errorf("generation %s holds a secret in %s", generation, strings.TrimPrefix(path, dir))
			}
			return err
		}))
	}
}

func TestTheWrapperResumesInANewPod(t *testing.T) {
	eachUser(t, func(t *testing.T, u user) {
		slowUnless(t, u.name == "claude")
		d, p := newDeployment(t, u), newPod(t)
		start := func() (*sidecartest.Sidecar, []string) {
			state, err := os.MkdirTemp(p.scratch, "state")
			check(t, err)
			sidecar := binary.Serve(t, nil, "--upstream", d.url, "--workspace", p.workspace, "--store", d.store, "--run-id", "task", "--state-dir", state)
			sidecar.WaitReady()
			p.env = with(u.env, "SIDECAR_URL="+sidecar.URL)
			if u.name == "qwen" { // its default is DashScope, whose key must not go down a default route
				p.env = with(p.env, u.variable(sidecar.URL))
			}
			return sidecar, slices.Concat([]string{string(binary), "wrap", "--agent-dir", state + "/agent", "--"}, u.command, []string{prompt})
		}
		sidecar, command := start()
		p.killWhen("the post", d.inSecondStep, command...)
		sidecar.Kill()
		d.take(t)
		p.wipe()
		sidecar, command = start()
		p.succeed(command...)
		d.wantResumed(t, p)
		if code := sidecar.Stop(); code != 0 {
			t.Errorf("the sidecar exited with %d", code)
		}
	})
}
