//go:build interop

package agents_test

import (
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// The model does not answer the second step's results, so the only checkpoint of that step is the first that could be taken.
func TestAStepIsReadAsSoonAsTheTranscriptHoldsItsResult(t *testing.T) {
	const delay = 2 * time.Second
	killAndResume := func(t *testing.T, u user, wrapped bool) {
		var arrived atomic.Pointer[time.Time]
		model := newScript(t, func(req fm.Request, _ int) fm.Turn {
			switch done := stepsDone(req); {
			case done < 2:
				return u.shell(fm.Say("Next."), stepCommand(done+1))
			case arrived.CompareAndSwap(nil, &req.Time):
				return fm.Say("Let me think.").Then(fm.Stall)
			}
			return fm.Say(conclusion)
		})
		p, dir := newPod(t), t.TempDir()
		store, err := checkpoint.Open(t.Context(), dir)
		check(t, err)
		stored, err := store.Run("task")
		check(t, err)
		flags := []string{"--store", dir, "--run-id", "task", "--transcript-delay", delay.String()}
		var sidecar *sidecartest.Sidecar
		start := func() []string {
			if p.env = u.env; !wrapped {
				p.write(u.settings(model.url))
				return slices.Concat([]string{string(binary), "run", "--restore"}, flags, []string{"--"}, u.command, []string{prompt})
			}
			state := filepath.Join(p.scratch, filepath.Base(p.home))
			sidecar = binary.Serve(t, nil, append(flags, "--upstream", model.url, "--workspace", p.workspace, "--state-dir", state)...)
			sidecar.WaitReady()
			p.env = with(u.env, "SIDECAR_URL="+sidecar.URL)
			return slices.Concat([]string{string(binary), "wrap", "--agent-dir", state + "/agent", "--"}, u.command, []string{prompt})
		}

		var read time.Time
		p.killWhen("the second step is stored", func() bool {
			g, err := stored.Generation(t.Context(), 0)
			read = g.Time
			return err == nil && g.Steps.Held.Has(2) && arrived.Load() != nil
		}, start()...)
		if wrapped {
			sidecar.Kill()
		}
		waited := read.Sub(*arrived.Load())
		if t.Logf("read %v after the model had the results", waited); waited > delay*3/4 {
			t.Error("the read waited for the whole delay")
		}
		model.take(t)
		p.wipe()
		p.succeed(start()...)
		first := model.take(t)[0]
		if p.wantSteps(2); stepsDone(first) != 2 || !strings.Contains(string(first.Body), prompt) {
			t.Errorf("the agent came back knowing of %d steps:\n%s", stepsDone(first), first.Body[max(len(first.Body)-3000, 0):])
		}
	}
	eachUser(t, func(t *testing.T, u user) {
		slowUnless(t, u.name == "qwen")
		killAndResume(t, u, false)
		if u.name == "claude" {
			killAndResume(t, u, true)
		}
	})
}
