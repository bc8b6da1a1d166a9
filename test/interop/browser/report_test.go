//go:build interop

// Package browser_test opens the HTML report in a real browser. It needs chromium on PATH.
package browser_test

import (
	"encoding/base64"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"agent-sidecar/internal/report"
	runs "agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/testkit/storedrun"
)

var pictures = flag.String("pictures", "", "save screenshots in this `directory`")

func pageOf(t *testing.T, run *storedrun.Run) string {
	t.Helper()
	r, err := report.Load(t.Context(), run.Run, report.Options{Prices: new(price.List)})
	if err != nil {
		t.Fatal(err)
	}
	if err := r.AddDiffs(t.Context()); err != nil {
		t.Fatal(err)
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "report.html"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := r.WriteHTML(file, "https://traces.example/t/{trace_id}"); err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

func (b *tab) picture(name string) {
	if *pictures == "" {
		return
	}
	b.eval("0")
	png, err := base64.StdEncoding.DecodeString(b.call("Page.captureScreenshot", nil).Get("data").Str)
	if err == nil {
		err = os.WriteFile(filepath.Join(*pictures, name+".png"), png, 0o644)
	}
	if err != nil {
		b.t.Fatal(err)
	}
}

const (
	shownText = "document.body.innerText"
	focused   = "(document.activeElement.closest('[id]').id + '.')"
	// painted names the tones that the timeline's pixels have.
	painted = `{
		const canvas = document.getElementById("timeline"), seen = new Set();
		const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
		for (const pixel of new Set(pixels)) seen.add("#" + [0, 8, 16].map(shift => (pixel >>> shift & 255).toString(16).padStart(2, "0")).join(""));
		return ["model", "tool", "recovery", "bad", "saved", "cost"].filter(tone => seen.has(getComputedStyle(canvas).getPropertyValue("--" + tone))).join(" ");
	}`
	// contrast names the texts on the page whose ratio to what lies behind them, as WCAG defines it, is under 4.5.
	contrast = `{
		const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
		const light = colours => {
			for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
			const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(c => c / 255).map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
			return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
		};
		const layers = node => node ? [...layers(node.parentElement), getComputedStyle(node).backgroundColor] : [];
		const texts = [...document.querySelectorAll("main *")].filter(node => node.checkVisibility() && [...node.childNodes].some(child => child.data?.trim()));
		return texts.length < 20 ? "there is no text" : texts.filter(node => {
			const paper = light(layers(node)), ink = light([...layers(node), getComputedStyle(node).color]);
			return Math.max(ink / paper, paper / ink) < 4.5;
		}).map(node => node.className + ": " + node.textContent).join("; ");
	}`
	openAll = "[1, 2, 3].forEach(() => document.querySelectorAll('details').forEach(d => { d.open = true; d.ontoggle() }))"
	listed  = "[...document.querySelectorAll('#steps > *')].map(n => n.id || n.textContent).join('|') + '.'"
)

func (b *tab) wantContrast() {
	b.t.Helper()
	for _, scheme := range []string{"dark", "light"} {
		if b.prefer(scheme); b.eval(contrast).Str != "" {
			b.t.Errorf("%s: too faint: %.1000s", scheme, b.eval(contrast).Str)
		}
	}
}

func TestThePageTellsTheStoryInLightAndDark(t *testing.T) {
	b := newTab(t)
	b.open(pageOf(t, storedrun.Sample(t)))
	for _, part := range []string{"Finished", "$0.2925", "./deploy.sh staging may have run", "2 calls", "fell silent", "Invoice totals are a cent off", "staging runs the fix", "↳ callers"} {
		b.want(shownText, part)
	}
	b.resize(1240, 1468)
	b.eval("document.getElementById('step-2').open = true")
	for scheme, page := range map[string]string{"light": "rgb(246, 247, 249)", "dark": "rgb(14, 17, 22)"} {
		b.prefer(scheme)
		b.want("getComputedStyle(document.body).backgroundColor", page)
		b.want(painted, "model tool recovery bad saved cost")
		b.picture("report-" + scheme)
	}
	b.eval(openAll)
	b.wantContrast()
	for _, part := range []string{"The sum should be rounded once.", "got 99 cents, want 100"} {
		b.want("document.getElementById('steps').innerText", part)
	}
	b.want("document.getElementById('changes-section').innerText", "+- Round an invoice once.")
	b.want("document.querySelector('#step-2 .diff .added').textContent", "+\tvar exact float64")
	b.want("document.querySelector('#step-2 a').href", "https://traces.example/t/00000000000000000000000000000002")
	b.want("['added', 'removed'].map(c => getComputedStyle(document.querySelector('.diff .' + c)).backgroundColor).reduce((a, b) => a != b)", "true")

	b.resize(390, 2600)
	b.want("document.documentElement.scrollWidth <= innerWidth", "true")
	b.picture("phone")
	b.eval("scrollTo(0, 1e6)")
	b.picture("phone-end")
	b.resize(1240, 1800)
	b.eval("scrollTo(0, 1e6)")
	b.picture("end")
}

func TestTheKeyboardReachesEverything(t *testing.T) {
	b := newTab(t)
	b.open(pageOf(t, storedrun.Sample(t)))
	b.press("Tab", "Tab", "Enter")
	b.want(focused, "step-9.")
	b.want(shownText, "No checkpoint holds what it changed")
	b.press("ArrowLeft", "ArrowUp", "Enter")
	b.want("[...document.querySelectorAll('.step[open]')].map(d => d.id) + '.'", "step-8.")
	b.want(shownText, "often holds secrets")
	b.picture("steps")

	b.press("/", "changelog", "Tab", "Tab", "Tab", "Tab", "Tab")
	b.want(shownText, "1 of 11 steps")
	b.want(focused, "step-11.")

	b.eval("document.getElementById('zoom-all').focus()")
	b.press("Tab", "ArrowRight", "ArrowRight")
	b.want("document.getElementById('tip').textContent", "Step 2: finished")
	const drawing = "document.getElementById('timeline').toDataURL()"
	whole := b.eval(drawing).Str
	if b.press("+"); b.eval(drawing).Str == whole {
		t.Error("+ does not zoom")
	}
	b.picture("zoomed")
	b.press("Enter")
	b.want(focused, "step-2.")
}

func TestAClickOnTheTimelineOpensAStep(t *testing.T) {
	run := storedrun.New(t, "job", nil)
	run.Start("pod")
	run.Step(storedrun.Step{Tool: "Bash"})
	run.Step(storedrun.Step{Tool: "Bash", Took: time.Hour})
	run.Stop(0)
	b := newTab(t)
	b.open(pageOf(t, run))
	y := b.eval("document.getElementById('timeline').getBoundingClientRect().top").Float() + 68
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", params{"type": kind, "x": 700, "y": y, "button": "left", "clickCount": 1})
	}
	b.want(focused, "step-2.")
}

func TestWhatTheAgentWroteStaysText(t *testing.T) {
	const hostile = `</script><!--<script>alert(1)</script><img src="//traces.example/x" onerror="alert(1)">`
	run := storedrun.New(t, "job", nil)
	run.Command, run.Model = []string{hostile}, hostile
	run.Start(hostile)
	run.Step(storedrun.Step{Conversation: hostile, Prompt: hostile, Words: hostile, Result: hostile, Tool: hostile, Arguments: fmt.Sprintf(`{%q:%[1]q}`, hostile), Files: map[string]string{"<img src=x>\u202e": hostile + "\n"}})
	run.Step(storedrun.Step{Conversation: hostile, Words: hostile})
	run.Refuse(hostile, 400, hostile)
	run.Step(storedrun.Step{Prompt: hostile, Tool: hostile, Arguments: hostile, Unfinished: true})
	run.Add(runs.Event{Alarm: &runs.Alarm{Message: hostile}})
	run.Die()

	b := newTab(t)
	b.open(pageOf(t, run))
	b.eval(openAll)
	b.want("document.querySelector('.result').textContent", hostile)
	b.want("document.getElementById('story-section').textContent", hostile)
	b.want("document.querySelector('.diff .added').textContent", hostile)
	b.want("document.querySelector('#step-2 .arguments').textContent", hostile)
	b.want(shownText, `<img src=x>\u202e`)
	b.want("document.images.length + ' images, ' + document.scripts.length + ' scripts'", "0 images, 2 scripts")
	b.want("document.documentElement.scrollWidth <= innerWidth", "true")
	b.picture("hostile")
}

func TestWithoutScriptsThePageShowsTheTextReport(t *testing.T) {
	b := newTab(t)
	b.call("Emulation.setScriptExecutionDisabled", params{"value": true})
	b.open(pageOf(t, storedrun.Sample(t)))
	b.call("Emulation.setScriptExecutionDisabled", params{"value": false})
	b.want(shownText, "Run fix-invoice-totals finished")
}
