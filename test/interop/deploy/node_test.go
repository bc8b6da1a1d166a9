//go:build interop

package deploy_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/status"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/proxy"
)

// process is a container without its image.
type process struct {
	args   []string
	env    map[string]string
	mounts map[string]string // from a path in the container to VOLUME/SUBPATH
}

// node stands in for a kubelet or a Docker engine. It runs containers as plain
// processes, with their mount points and ports replaced by ones of the test's.
type node struct {
	t       *testing.T
	volumes string
	sidecar *sidecartest.Sidecar

	agent    *exec.Cmd
	agentLog string
}

// startSidecar runs a sidecar on empty volumes, with every default route led to the model, and waits until it is ready.
func startSidecar(t *testing.T, p process, model string) *node {
	t.Helper()
	// A socket goes here, and a test's own directory has too long a name for that.
	volumes, err := os.MkdirTemp("", "node")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(volumes) })
	n := &node{t: t, volumes: volumes}
	routes := "routes:\n"
	for _, route := range proxy.DefaultOptions().Routes {
		routes += fmt.Sprintf("  - {name: %s, prefix: %s, url: %q}\n", route.Name, route.Prefix, model)
	}
	file := filepath.Join(t.TempDir(), "routes.yaml")
	write(t, file, routes)

	args, env := n.place(p, "SIDECAR_WORKSPACE", "SIDECAR_STATE_DIR")
	if len(args) > 0 { // else the image's command applies, which is serve
		if args[0] != "serve" {
			t.Fatalf("the sidecar's arguments are %q", args)
		}
		args = args[1:]
	}
	n.sidecar = binary.Serve(t, env, append(args, "--config", file)...)
	n.sidecar.WaitReady()
	if log := n.sidecar.Log(); strings.Contains(log, "check the configuration") {
		t.Fatal("the sidecar finds fault with its settings")
	}
	return n
}

// place returns a process's arguments and environment on this node. The named variables must lead into a volume.
func (n *node) place(p process, paths ...string) (args, env []string) {
	n.t.Helper()
	var pairs []string
	for path, volume := range p.mounts {
		dir := filepath.Join(n.volumes, volume)
		check(n.t, os.MkdirAll(dir, 0o777))
		pairs = append(pairs, path, dir)
	}
	if n.sidecar != nil {
		pairs = append(pairs, "http://"+config.Default().Listen, n.sidecar.URL)
	}
	replacer := strings.NewReplacer(pairs...)
	for _, arg := range p.args {
		args = append(args, replacer.Replace(arg))
	}
	for _, name := range slices.Sorted(maps.Keys(p.env)) {
		env = append(env, name+"="+replacer.Replace(p.env[name]))
	}
	for _, name := range paths {
		if !strings.HasPrefix(config.Getenv(env, name), n.volumes) {
			n.t.Fatalf("%s=%s is on no volume", name, p.env[name])
		}
	}
	return args, env
}

// startAgent runs the agent's container, in which "claude" is played by fakeclaude.
func (n *node) startAgent(p process) {
	n.t.Helper()
	bin := n.t.TempDir()
	self, err := os.Executable()
	check(n.t, err)
	check(n.t, os.Symlink(self, filepath.Join(bin, "claude")))

	args, env := n.place(p, "HOME")
	n.agent = command(n.t, bin, args[0], args[1:]...)
	n.agent.Env = append([]string{"PATH=" + bin + ":" + os.Getenv("PATH"), "SIDECAR_URL=" + n.sidecar.URL}, env...)
	n.agent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	n.agent.Cancel = func() error { return syscall.Kill(-n.agent.Process.Pid, syscall.SIGKILL) }
	n.agentLog = logTo(n.t, n.agent)
	check(n.t, n.agent.Start())
}

// waitAgent returns the exit code of the container's first process, whose end is that of all its others.
func (n *node) waitAgent() int {
	patience := time.AfterFunc(sidecartest.Patience, func() { _ = n.agent.Cancel() })
	defer patience.Stop()
	_ = n.agent.Wait()
	_ = n.agent.Cancel()
	return n.agent.ProcessState.ExitCode()
}

// crash ends both containers with no notice.
func (n *node) crash() {
	n.sidecar.Kill()
	_ = n.agent.Cancel()
	n.waitAgent()
}

func (n *node) checkpoints() coordinator.Status {
	n.t.Helper()
	_, body := n.sidecar.Admin("/status")
	var doc status.Document
	check(n.t, json.Unmarshal([]byte(body), &doc))
	return *doc.Checkpoints
}

func (n *node) waitSaved() {
	n.t.Helper()
	eventually(n.t, "a checkpoint of the last step", func() bool {
		s := n.checkpoints()
		return s.Generation > 0 && s.UnsavedSteps == 0
	})
}

func (n *node) path(inWorkspace string) string {
	return filepath.Join(n.volumes, "workspace", inWorkspace)
}

func (n *node) want(inWorkspace, content string) {
	n.t.Helper()
	if got := read(n.t, n.path(inWorkspace)); got != content {
		n.t.Fatalf("%s holds %q, want %q", inWorkspace, got, content)
	}
}

func (n *node) wantAgentSaid(texts ...string) {
	n.t.Helper()
	for _, text := range texts {
		if !strings.Contains(read(n.t, n.agentLog), text) {
			n.t.Fatalf("the agent's log lacks %q", text)
		}
	}
}
