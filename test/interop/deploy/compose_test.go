//go:build interop

package deploy_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/miniotest"
)

type service struct {
	User            string
	Entrypoint      []string
	Tmpfs           []string
	Environment     map[string]*string
	StopGracePeriod string `json:"stop_grace_period"`
	Healthcheck     struct{ Test []string }
	Volumes         []struct {
		Source, Target string
		Volume         struct{ Subpath string }
	}
}

func (s service) process() process {
	p := process{env: map[string]string{}, mounts: map[string]string{}}
	for _, arg := range s.Entrypoint {
		p.args = append(p.args, strings.ReplaceAll(arg, "$$", "$")) // "config" leaves them escaped
	}
	for name, value := range s.Environment {
		if value != nil {
			p.env[name] = *value
		}
	}
	for _, mount := range s.Tmpfs {
		path, _, _ := strings.Cut(mount, ":")
		p.mounts[path] = "tmpfs"
	}
	for _, v := range s.Volumes {
		p.mounts[v.Target] = v.Source + "/" + v.Volume.Subpath
	}
	return p
}

func compose(t *testing.T, env ...string) (string, error) {
	cmd := command(t, t.TempDir(), "docker-compose", "-f", configs+"/compose.yaml", "config", "--format", "json")
	cmd.Env = append(cmd.Env, env...)
	return output(cmd)
}

func TestComposeCarriesOnFromEmptyVolumes(t *testing.T) {
	store := miniotest.Start(t).NewBucket(t)
	out, err := compose(t, append(miniotest.Env(), "RUN_ID=count", "TASK=Count.", "ANTHROPIC_API_KEY="+modelKey, "SIDECAR_STORE="+store)...)
	check(t, err)
	var project struct {
		Services struct{ Sidecar, Agent service }
	}
	check(t, json.Unmarshal([]byte(out), &project))
	sidecar, agent := project.Services.Sidecar, project.Services.Agent
	if sidecar.User == "" || sidecar.User != agent.User {
		t.Errorf("the sidecar runs as %q and the agent as %q", sidecar.User, agent.User)
	}
	grace, err := time.ParseDuration(sidecar.StopGracePeriod)
	check(t, err)
	if timeout, err := time.ParseDuration(sidecar.process().env["SIDECAR_SHUTDOWN_TIMEOUT"]); err != nil || timeout >= grace {
		t.Errorf("a shutdown timeout of %v does not fit in %v: %v", timeout, grace, err)
	}

	model := startCounter(t)
	node := startSidecar(t, sidecar.process(), model.url)
	health, ok := sidecar.Healthcheck.Test[2:], slices.Equal(sidecar.Healthcheck.Test[:2], []string{"CMD", "sidecar"})
	_, err = output(binary.Command(t, []string{"SIDECAR_ADMIN_LISTEN=" + strings.TrimPrefix(node.sidecar.AdminURL, "http://")}, health...))
	if !ok || err != nil {
		t.Errorf("the health check %q fails: %v", sidecar.Healthcheck.Test, err)
	}
	model.work(node, agent.process(), 3)
	node.crash()

	node = startSidecar(t, sidecar.process(), model.url)
	node.want("project/count.txt", "1\n2\n3\n")
	node.startAgent(agent.process())
	if code := node.waitAgent(); code != 0 {
		t.Fatalf("the agent exited with %d", code)
	}
	node.want("project/count.txt", sixSteps)
}

func TestComposeNeedsARunID(t *testing.T) {
	_, err := compose(t, "TASK=Count.")
	wantError(t, err, "RUN_ID")
}
