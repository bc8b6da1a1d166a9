//go:build interop

package deploy_test

import (
	"slices"
	"testing"

	"agent-sidecar/internal/testkit/manual"
	"agent-sidecar/internal/testkit/miniotest"
)

// followTheGuide runs those of the guide's commands that need no node.
func followTheGuide(t *testing.T, c cluster) {
	t.Parallel()
	for _, block := range manual.Read(t, "docs/kubernetes.md").Blocks() {
		if block.Runs() {
			cmd := command(t, c.dir, "bash", "-euc", block.Commands)
			cmd.Dir, cmd.Env = root, slices.Concat(cmd.Env, miniotest.Env(), []string{"ANTHROPIC_API_KEY=" + modelKey})
			_, err := output(cmd)
			check(t, err)
		}
	}
	n := namespace{cluster: c, t: t, name: "agents"}
	var runs []string
	for _, p := range n.newPods(3) {
		runs = append(runs, n.run(p))
	}
	slices.Sort(runs)
	if want := []string{"agents.job.count.0.UID", "agents.pod.reviewer", "agents.statefulset.reviewer-0"}; !slices.Equal(runs, want) {
		t.Errorf("the guide's pods have the runs %q, want %q", runs, want)
	}
}
