//go:build interop

package viewers_test

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

// A bugsink is a real server of Sentry's protocol, with one project.
type bugsink struct {
	t               *testing.T
	url, dsn, token string
}

func startBugsink(t *testing.T) *bugsink {
	dir, address := t.TempDir(), sidecartest.FreeAddress(t)
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(venv("sentry"), "bin", program), args...)
		cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "TMPDIR=" + dir, "CREATE_SUPERUSER=admin@example.org:dummy"}
		return cmd
	}
	lastWord := func(program string, args ...string) string {
		out, err := command(program, args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", program, err, out)
		}
		words := strings.Fields(string(out))
		return words[len(words)-1]
	}
	_, port, _ := net.SplitHostPort(address)
	lastWord("bugsink-create-conf", "--template=local", "--port="+port)
	settings, err := os.ReadFile(filepath.Join(dir, "bugsink_conf.py"))
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "bugsink_conf.py"), append(settings, "\nBUGSINK['PHONEHOME'] = False\n"...), 0o600))
	lastWord("bugsink-manage", "migrate")
	lastWord("bugsink-manage", "prestart")
	b := &bugsink{t: t, url: "http://localhost:" + port, token: lastWord("bugsink-manage", "create_auth_token")}
	b.dsn = lastWord("bugsink-manage", "shell", "-c", "from teams.models import Team; from projects.models import Project; "+
		"print(Project.objects.create(name='agents', team=Team.objects.create(name='team')).dsn)")

	server := command("bugsink-manage", "runserver", address, "--noreload")
	check(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	telemetrytest.Eventually(t, "Bugsink", func() bool { return b.get("issues/?project=1").Get("results").Exists() })
	return b
}

// get returns nothing if the server does not answer.
func (b *bugsink) get(path string) gjson.Result {
	req, err := http.NewRequest(http.MethodGet, b.url+"/api/canonical/0/"+path, nil)
	check(b.t, err)
	req.Header.Set("Authorization", "Bearer "+b.token)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return gjson.Result{}
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return gjson.ParseBytes(body)
}

// issues maps each one's title to its events, as they were sent.
func (b *bugsink) issues() map[string][]gjson.Result {
	issues := map[string][]gjson.Result{}
	for _, issue := range b.get("issues/?project=1").Get("results").Array() {
		title := issue.Get("calculated_type").Str
		if issues[title] != nil {
			b.t.Errorf("two issues are called %q", title)
		}
		for _, event := range b.get("events/?issue=" + issue.Get("id").Str).Get("results").Array() {
			issues[title] = append(issues[title], b.get("events/"+event.Get("id").Str+"/").Get("data"))
		}
	}
	return issues
}

// normalised returns what Sentry's own code keeps of an event.
func normalised(t *testing.T, event gjson.Result) gjson.Result {
	var stderr bytes.Buffer
	cmd := exec.Command(filepath.Join(venv("sentry"), "bin", "python"), "normalise.py")
	cmd.Env, cmd.Stdin, cmd.Stderr = []string{}, strings.NewReader(event.Raw), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return gjson.ParseBytes(out)
}
