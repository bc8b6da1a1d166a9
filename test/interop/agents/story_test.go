//go:build interop

package agents_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	fm "agent-sidecar/internal/testkit/fakemodel"
)

func TestTheReportTellsWhatWasAskedDoneAndAnswered(t *testing.T) {
	eachUser(t, func(t *testing.T, u user) {
		slowUnless(t, u.name == "claude")
		const delegated, words = "Do the small part.", "Checking the totals."
		model := newScript(t, func(req fm.Request, _ int) fm.Turn {
			switch subagent := strings.Contains(req.Messages[0].Text, delegated); {
			case subagent && req.Steps() == 0:
				return u.shell(fm.Say("On my part."), stepCommand(2))
			case subagent:
				return fm.Say("My part is done.")
			case stepsDone(req) == 0:
				return u.shell(fm.Say(words), stepCommand(1))
			case u.name == "claude" && req.Steps() == 1:
				return fm.Call("Agent", `{"description":"A part","subagent_type":"general-purpose","prompt":"`+delegated+`"}`)
			}
			return fm.Say(conclusion)
		})
		p, store, page := newPod(t), []string{"--store", t.TempDir(), "--run-id", "task"}, filepath.Join(t.TempDir(), "report.html")
		p.env = with(u.env, u.variable(model.url))
		p.succeed(slices.Concat([]string{string(binary), "run"}, store, []string{"--"}, u.command, []string{prompt})...)
		out, err := binary.Command(t, nil, append([]string{"report", "--json", "--html", page}, store...)...).Output()
		check(t, err)
		r := gjson.ParseBytes(out)
		// opencode puts quotes around a prompt.
		if strings.Trim(r.Get("task").Str, "\"\n") != prompt || r.Get("answer").Str != conclusion || r.Get("steps.0.words").Str != words || !strings.Contains(r.Get("steps.0.calls.0.result").Str, "ran-1") {
			t.Errorf("the report has %s", r.Get("[task,answer,turns,steps]").Raw)
		}
		if u.name != "claude" {
			return
		}
		home := t.TempDir()
		browser := exec.CommandContext(t.Context(), "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir="+home, "--dump-dom", "file://"+page+"#step-3")
		browser.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + home}
		out, err = browser.Output()
		check(t, err)
		shown, _, _ := strings.Cut(string(out), "</main>")
		for _, part := range []string{prompt, conclusion, "↳ ", "On my part.", `class="result">ran-2`, "+ran-1"} {
			if !strings.Contains(shown, part) {
				t.Errorf("the page does not show %q, of %s", part, r.Get("[turns,steps]").Raw)
			}
		}
	})
}
