// Package guide_test follows the guide with the real binary, and checks the manual's links.
// The page on Kubernetes is followed in test/interop/deploy.
package guide_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"agent-sidecar/internal/testkit/fakeclaude"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/manual"
	"agent-sidecar/internal/testkit/sidecartest"
)

var binary sidecartest.Binary

func TestMain(m *testing.M) {
	fakeclaude.Main()
	os.Exit(sidecartest.Main(m, &binary))
}

// model has an agent count to three, and answers the probe.
func model(req fakemodel.Request) fakemodel.Turn {
	if steps := req.Steps(); strings.Contains(string(req.Body), `"count"`) && steps < 3 {
		return fakemodel.Call("count", fmt.Sprintf(`{"n":%d}`, steps+1))
	}
	return fakemodel.Say("Each line is rounded before the sum, so the errors add up. I now round once, at the end.").Resuming()
}

func TestTheGuidesCommandsWork(t *testing.T) {
	const earlierRun = `sidecar run -- claude -p "Fix the invoice totals"`
	for _, test := range []struct{ page, before, after string }{
		{page: "try.md", after: "test -s count.txt"},
		{page: "laptop.md", after: "grep -qx 3 ../again/count.txt; grep -qx 2 count.txt"},
		{page: "ci.md", after: "grep -qx 3 ../result/count.txt; test -s report.html; test -s ../work.tar.zst"},
		{page: "read-a-run.md", before: earlierRun, after: "for member in state cost_usd interrupted; do grep -q $member ../run.json; done"},
		{page: "troubleshooting.md", before: earlierRun},
	} {
		t.Run(test.page, func(t *testing.T) {
			t.Parallel()
			upstream := sidecartest.Upstream(t, fakemodel.Func(model)).URL
			script := []string{test.before}
			for _, block := range manual.Read(t, "docs/"+test.page).Blocks() {
				switch {
				case block.Note == "needs a sidecar":
					address := strings.TrimPrefix(binary.Serve(t, nil, "--upstream", upstream).AdminURL, "http://")
					script = append(script, "(export SIDECAR_ADMIN_LISTEN="+address, block.Commands, ")")
				case block.Runs():
					script = append(script, block.Commands)
				}
			}
			if len(script) == 1 {
				t.Fatal("the page has no commands")
			}
			if out, err := shell(t, upstream, strings.Join(append(script, test.after), "\n")).CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, out)
			} else {
				t.Logf("%s", out)
			}
		})
	}
}

// shell returns a reader's shell, in a small project, with a scripted model behind the route "anthropic".
func shell(t *testing.T, upstream, script string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	const setUp = `cd; mkdir bin project
		ln -s "$1" bin/sidecar; ln -s "$2" bin/claude; PATH=$HOME/bin:$PATH
		echo "routes: [{name: anthropic, url: '$3'}]" >"$SIDECAR_CONFIG"
		cd project; echo 'package billing' >total.go
	`
	sidecartest.DependOnSources()
	home := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "sh", "-euxc", setUp+script, "sh", string(binary), self, upstream)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, "SIDECAR_CONFIG=" + filepath.Join(home, "sidecar.yaml"),
		"ANTHROPIC_API_KEY=dummy", "BUCKET=" + filepath.Join(home, "bucket"), "JOB_ID=42", "TASK=Fix the build",
	}
	return cmd
}
