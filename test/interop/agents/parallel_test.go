//go:build interop

package agents_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-sidecar/checkpoint"
	fm "agent-sidecar/internal/testkit/fakemodel"
)

// generations returns those of the run named task, or none if it has none yet.
func generations(store string) (all []checkpoint.Generation) {
	listed, _ := exec.Command(string(binary), "checkpoint", "list", "--store", store, "--run-id", "task", "--json").Output()
	_ = json.Unmarshal(listed, &all)
	return all
}

func holding(steps int) func(checkpoint.Generation) bool {
	return func(g checkpoint.Generation) bool { return g.Steps != nil && g.Steps.Held.Len() >= steps }
}

func TestSubagentsLoseNoStepBesideOneInALongTool(t *testing.T) {
	slow(t)
	t.Parallel()
	const steps = 7
	u, p, store := userNamed("claude"), newPod(t), t.TempDir()
	model := newScript(t, func(req fm.Request, _ int) fm.Turn {
		name := regexp.MustCompile(`part-\w+`).FindString(req.Messages[0].Text)
		switch {
		case name == "" && req.Steps() > 0:
			return fm.Say("They are at work.")
		case name == "":
			turn := fm.Say("Three at once.")
			for _, name := range []string{"stuck", "left", "right"} {
				turn = turn.Call("Agent", `{"description":"A part","subagent_type":"general-purpose","prompt":"Do part-`+name+`."}`)
			}
			return turn
		case name == "part-stuck":
			return u.shell(fm.Say("A long one."), "tail -f /dev/null")
		case req.Steps() < steps:
			return u.shell(fm.Say("Next."), fmt.Sprintf("echo %s >> %s", name, journal))
		}
		return fm.Say("Done.")
	})
	p.env = with(u.env, u.variable(model.url))
	run := []string{string(binary), "run", "--store", store, "--run-id", "task", "--restore", "--"}
	p.killWhen("their steps to be committed", func() bool {
		return strings.Count(p.read(journal), "\n") == 2*steps && slices.ContainsFunc(generations(store), func(g checkpoint.Generation) bool {
			// Only the stuck step still runs, and perhaps the first, which began the subagents.
			return holding(2*steps)(g) && g.Steps.Busy() && g.Steps.Last == 2*steps+2 && g.Steps.Held.With(1).Len() == 2*steps+1
		})
	}, slices.Concat(run, u.command, []string{prompt})...)

	p.wipe()
	note, err := p.run(t.Context(), with(run, "sh", "-c", `cat "$SIDECAR_RESUME_NOTE"`)...)
	check(t, err)
	if got := p.read(journal); strings.Count(got, "left") != steps || strings.Count(got, "right") != steps || !strings.Contains(note, "tail -f") {
		t.Errorf("the new pod has %q, and is told:\n%s", got, note)
	}
}

func TestACommandLeftRunningMakesAGenerationUnclean(t *testing.T) {
	slow(t)
	const command = `"tail -f /dev/null"`
	calls := map[string]fm.Turn{
		"claude": fm.Call("Bash", `{"command":`+command+`,"run_in_background":true}`),
		"codex":  fm.Call("exec", "text(await tools.exec_command({cmd: "+command+", login: false, yield_time_ms: 300}))"),
		"gemini": fm.Call("run_shell_command", `{"command":`+command+`,"is_background":true}`),
		"qwen":   fm.Call("run_shell_command", `{"command":`+command+`,"is_background":true}`),
	}
	t.Parallel()
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u, p, store := userNamed(name), newPod(t), t.TempDir()
			model := newScript(t, func(req fm.Request, _ int) fm.Turn {
				if mentions(req, "tail -f /dev/null") {
					return fm.Fail(fm.Pings) // the agent waits, and would be quiet but for that command
				}
				return call
			})
			p.env = with(u.env, u.variable(model.url))
			p.killWhen("the step's generation", func() bool { return slices.ContainsFunc(generations(store), holding(1)) },
				slices.Concat([]string{string(binary), "run", "--store", store, "--run-id", "task", "--"}, u.command, []string{prompt})...)
			all := generations(store)
			if after := all[slices.IndexFunc(all, holding(1))]; !all[0].Clean || after.Clean {
				t.Errorf("clean before the agent: %t; after the step: %t", all[0].Clean, after.Clean)
			}
		})
	}
}
