//go:build interop

package browser_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/storedrun"
)

func (b *tab) search(text string) {
	b.t.Helper()
	b.eval("document.getElementById('filter').select()")
	b.press(text)
}

func TestFailuresSortingAndSearching(t *testing.T) {
	run := storedrun.New(t, "job", nil)
	run.Now = time.Now().Add(-74 * time.Minute).Truncate(time.Second)
	failed := run.Now.Add(3602 * time.Second).UTC().Format(time.TimeOnly)
	run.Start("pod")
	run.Step(storedrun.Step{Prompt: "Paint the shed.", Tool: "Bash", Result: "out of ochre", Took: time.Hour})
	run.Refuse("main", 400, "rejected")
	run.Step(storedrun.Step{Tool: "Bash", Thought: 9 * time.Minute})
	run.Refuse("main", 401, "key_refused")
	run.Step(storedrun.Step{Words: "Painted."})
	run.Step(storedrun.Step{Prompt: "Mend the fence.", Tool: "Task", Took: time.Minute})
	run.Step(storedrun.Step{Conversation: "main/carpenter", Prompt: "Saw.", Tool: "Bash", Thought: time.Minute, Cause: "reset"})
	run.Refuse("main/carpenter", 529, "overloaded")
	run.Sync()

	b := newTab(t)
	b.open(pageOf(t, run))
	for _, part := range []string{failed + "\tmain\t400 rejected\treq_2", "401 key_refused", "↳ carpenter\t529 overloaded"} {
		b.want("document.getElementById('failures-section').innerText", part)
	}
	b.want(shownText, "This page was written at "+time.Now().UTC().Format("2006"))
	b.want(shownText, "The run was last heard from at 2")
	b.want(listed, "Turn 1Paint the shed.|step-1|step-2|AnswerPainted.|Turn 2Mend the fence.|step-3|step-4.")
	b.wantContrast()
	b.picture("failures")

	// The 400 lasted 20 ms, between two long neighbours.
	x := b.eval("150 + (document.getElementById('timeline').clientWidth - 168) * 3602 / ((Date.parse(report.ended) - Date.parse(report.started)) / 1000) + 2").Float()
	corner := b.eval("(document.getElementById('timeline').scrollIntoView(), document.getElementById('timeline').getBoundingClientRect().toJSON())")
	b.call("Input.dispatchMouseEvent", params{"type": "mouseMoved", "x": corner.Get("x").Float() + x, "y": corner.Get("y").Float() + 68})
	b.want("document.getElementById('tip').textContent", "failed (400 rejected)")

	for _, search := range [][2]string{
		{"ochre", "Turn 1Paint the shed.|step-1."}, {"fence", "Turn 2Mend the fence.|step-3|step-4."}, {"reset", "fence.|step-4."},
		{"carpenter", "answered 529|Turn 2Mend the fence.|step-4."}, {"401", "401 key_refused. the upstream answered 401."}, {" ", "step-2|AnswerPainted."},
	} {
		b.search(search[0])
		b.want(listed, search[1])
	}
	b.resize(390, 1800)
	for order, want := range map[string]string{"seconds": "step-1|step-3|", "model_seconds": "step-2|step-4|", "cost_usd": "step-2|step-4|"} {
		b.eval("document.querySelector('[value=" + order + "]').focus()")
		b.press("Enter")
		b.want("'^' + "+listed, "^"+want)
		b.want("document.querySelector('#step-1 ."+order+"').checkVisibility() && document.documentElement.scrollWidth <= innerWidth", "true")
	}
	b.picture("failures-phone")
}

func TestEveryChangeCanBeFoundAndSeen(t *testing.T) {
	padding := strings.Repeat("word ", 2000)
	run := storedrun.New(t, "job", map[string]string{
		".gitignore": "*.log\n", ".git/logs/HEAD": "", "dos": "one\ntwo\n", "latin": "caf\xe9\n", "old": "moves\n", "long": padding + "before " + padding + "\n",
	})
	run.Start("pod")
	run.Step(storedrun.Step{Tool: "Bash", Files: map[string]string{
		"dos": "one\r\ntwo\r\n", "latin": "caf\xe8\n", "old": storedrun.Removed, "new": "moves\n", "long": padding + "after " + padding + "\n",
		"a.log": "noise\n", "__pycache__/m.pyc": "noise\n", ".git/objects/ab/cd": "noise\n", ".git/logs/HEAD": "0000 1a2b3c4d5e A <a@example.com> 1 +0000\tcommit: Tidy up\n",
	}})
	many := map[string]string{}
	for n := range 601 {
		many[fmt.Sprintf("gen/f%03d", n)] = fmt.Sprintln(n)
	}
	run.Step(storedrun.Step{Tool: "Bash", Files: many})
	run.Stop(0)

	b := newTab(t)
	b.open(pageOf(t, run) + "#step-1")
	const step = "document.getElementById('step-1').innerText"
	for _, part := range []string{`+one\r`, `-caf\xe9`, `+caf\xe8`, "old → new", "1a2b3c4d", "Tidy up", "2 ignored files", "characters the same"} {
		b.want(step, part)
	}
	b.want("/noise|\\.git|pycache/.test("+step+")", "false")
	b.want("[...document.querySelectorAll('#step-1 mark')].map(m => m.textContent) + '.'", `\r,\r,\xe9,\xe8,before,after.`)
	b.want(shownText, "606 files changed")
	b.want(shownText, "--journal-conversation")
	b.wantContrast()
	b.picture("changes")
	b.search("f600")
	b.want("'^' + "+listed, "^step-2.")
}

func TestTenThousandSteps(t *testing.T) {
	run := storedrun.New(t, "long", nil)
	run.Start("pod-a")
	for n := 1; n <= 10_000; n++ {
		step := storedrun.Step{
			Conversation: fmt.Sprint("main/task-", n/1800), Tool: "Bash", Arguments: fmt.Sprintf(`{"command":"make part%d"}`, n), Took: time.Duration(n%7+1) * time.Second,
			Words: "The next part.", Result: strings.Repeat("a line of output\n", 80) + fmt.Sprint("built", n),
		}
		if n%1800 == 0 || n == 1 || n == 6001 {
			step.Prompt, step.Cause, step.Files = "Build it.", "reset", map[string]string{"progress": fmt.Sprintln(n)}
		}
		if n == 6000 {
			step.Files = map[string]string{"progress": "saved"}
		}
		if run.Step(step); n == 6000 {
			run.Die()
			run.Now = run.Now.Add(48 * time.Hour)
			run.Start("pod-b")
		} else if n%200 == 0 {
			run.Sync()
		}
	}
	run.Stop(0)

	b := newTab(t)
	page := pageOf(t, run)
	b.call("Performance.enable", params{"timeDomain": "threadTicks"})
	busy := func() float64 {
		b.eval("0")
		return 1000 * b.call("Performance.getMetrics", nil).Get(`metrics.#(name=="TaskDuration").value`).Float()
	}
	b.open(page + "#step-9000")
	loaded := busy()
	b.press("Tab")
	tabbed := busy()
	// What keeps a key or a click quick.
	b.want("document.querySelectorAll('*').length < 10000", "true")
	b.want("document.getElementById('step-9000').innerText", "+9000")
	b.eval("document.querySelector('#step-9000 summary').focus()")
	b.picture("long-steps")
	b.press("End")
	b.want(focused, "step-10000.")
	before := busy()
	b.press("/", "built4321")
	t.Logf("CPU time of the page's thread: %.0f ms to load, %.0f ms for the first Tab, %.0f ms for the first search", loaded, tabbed-loaded, busy()-before)
	b.want(shownText, "1 of 10,000 steps")
	b.eval("scrollTo(0, 0)")
	b.want(painted, "recovery bad saved cost")
	b.picture("long")
}
