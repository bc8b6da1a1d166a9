//go:build interop

package agents_test

import (
	"errors"
	"os/exec"
	"testing"
)

// A pod's command is the first process of its namespace. kill finds a zombie too.
func TestAContainersFirstProcessReapsOrphans(t *testing.T) {
	t.Parallel()
	const script = `orphan=$(sleep 0.1 >/dev/null & echo $!); for _ in $(seq 600); do kill -0 "$orphan" || exit 7; sleep 0.1; done`
	for _, command := range []string{"run", "wrap"} {
		p := newPod(t)
		p.env = append(p.env, "SIDECAR_URL=http://127.0.0.1:1")
		output, err := p.run(t.Context(), string(binary), command, "--", "sh", "-c", script)
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 {
			t.Errorf("%s: %v\n%s", command, err, output)
		}
	}
}
