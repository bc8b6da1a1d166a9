package report_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/report"
	runs "agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/testkit/storedrun"
)

func load(t testing.TB, run *checkpoint.Run, opts report.Options) *report.Report {
	t.Helper()
	if opts.Prices == nil {
		opts.Prices = new(price.List)
	}
	r, err := report.Load(t.Context(), run, opts)
	if err == nil {
		err = r.AddDiffs(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// everyForm returns all that a report can be made to show.
func everyForm(t *testing.T, r *report.Report) (terminal, page string) {
	var text, html strings.Builder
	r.WriteText(&text)
	for i := range r.Steps {
		r.WriteStep(&text, &r.Steps[i])
	}
	if err := r.WriteHTML(&html, ""); err != nil {
		t.Fatal(err)
	}
	return text.String(), html.String()
}

func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func TestText(t *testing.T) {
	var text strings.Builder
	load(t, storedrun.Sample(t).Run, report.Options{}).WriteText(&text)
	want, err := os.ReadFile("testdata/sample.txt")
	if diff := cmp.Diff(string(want), text.String()); diff != "" || err != nil {
		t.Error(err, diff)
	}
}

func TestSums(t *testing.T) {
	run := storedrun.New(t, "job", nil)
	run.Start("a")
	run.Step(storedrun.Step{Tool: "Bash", Cause: "reset"})
	run.Step(storedrun.Step{})
	run.Stop(0)
	r := load(t, run.Run, report.Options{})
	// Three attempts, at $3.75 for a million written to the cache, $0.30 read and $15 out.
	if want := (report.Tokens{Input: 6000, Output: 600, CacheRead: 3000, CacheWrite: 3000}); r.Tokens != want || *r.Cost != 0.02115 || r.CacheHitRate != 0.5 {
		t.Errorf("got %+v, $%v and a hit rate of %v", r.Tokens, *r.Cost, r.CacheHitRate)
	}
	if v := r.Recoveries; v.Saved != 1 || *v.Cost != 0.00675 || v.Seconds != 2 || r.ModelSeconds != 6 || r.ToolSeconds != 1 {
		t.Errorf("got %+v, %v s in the model and %v s in tools", v, r.ModelSeconds, r.ToolSeconds)
	}
}

func TestAnUnknownPriceIsNotZeroAndCanBeGivenLater(t *testing.T) {
	run := storedrun.New(t, "job", nil)
	run.Start("a")
	run.Step(storedrun.Step{Tool: "Bash"})
	run.Model = "house"
	run.Step(storedrun.Step{})
	run.Stop(0)
	r := load(t, run.Run, report.Options{})
	data, _ := json.Marshal(r.Summary)
	text, _ := everyForm(t, r)
	wantParts(t, string(data)+text, `"cost_usd":null`, `unknown (no price for "house"; the rest cost $0.0067)`)

	r = load(t, run.Run, report.Options{Prices: &price.List{Overrides: []price.Override{{Model: "house", Rates: price.Rates{Input: 1, Output: new(0.0)}}}}})
	if r.Cost == nil || *r.Cost != 0.00875 {
		t.Errorf("with a price: %+v", r.Usage)
	}
}

func TestStates(t *testing.T) {
	stop := func(s runs.Stop) func(*storedrun.Run) {
		return func(r *storedrun.Run) { r.Add(runs.Event{Stop: &s}); r.Die() }
	}
	for _, c := range []struct {
		end         func(*storedrun.Run)
		state, says string
	}{
		{(*storedrun.Run).Sync, "running", "last heard from"},
		{(*storedrun.Run).Die, "died", "last heard from at 2026-12-01T03:00:03Z"},
		{func(r *storedrun.Run) { r.Stop(2) }, "failed", "exited with code 2"},
		{func(r *storedrun.Run) { r.Stop(137) }, "failed", "signal 9"},
		{stop(runs.Stop{Reason: "signal", Code: 3}), "stopped", "not all of its work"},
		{stop(runs.Stop{Reason: "signal", AgentDone: true}), "finished", "was done"},
		{func(r *storedrun.Run) {
			r.Add(runs.Event{Alarm: &runs.Alarm{Message: "over its limit", Halts: true}})
			r.Stop(0)
		}, "stopped", "over its limit"},
	} {
		run := storedrun.New(t, "job", nil)
		run.Start("a")
		run.Step(storedrun.Step{Tool: "deploy", Unfinished: true})
		c.end(run)
		r := load(t, run.Run, report.Options{})
		if string(r.State) != c.state || !strings.Contains(r.Reason, c.says) || (len(r.Interrupted) == 0) != (c.state == "running") {
			t.Errorf("got %s (%s) with %d interrupted calls, want %s (%s)", r.State, r.Reason, len(r.Interrupted), c.state, c.says)
		}
	}
}

// The run is written as the release did that masked nothing.
func TestStoredSecretsAreShownOnlyOnRequest(t *testing.T) {
	run := storedrun.New(t, "job", map[string]string{"old.env": "A=hunter2!unchanged\n"})
	run.Command = []string{"agent", "--api-key", "hunter2-option", "use hunter2!unchanged"}
	run.Start("a")
	for _, name := range []string{".env", "api/.env.production", "tls/server.KEY", "prod.tfvars"} {
		run.Step(storedrun.Step{Tool: "Write", Arguments: `{"content":"hunter2","path":"` + name + `"}`, Files: map[string]string{name: "hunter2\n"}})
	}
	run.Step(storedrun.Step{Tool: "Write", Arguments: `{"content":"process.env.PORT"}`, Files: map[string]string{".env.example": "PORT=80\n", "secrets.go": "package vault\n"}})
	run.Step(storedrun.Step{Tool: "Bash", Arguments: `{"command":"login hunter2!later hunter2!gone"}`, Files: map[string]string{"gone.env": "B=hunter2!gone\n"}})
	run.Step(storedrun.Step{Tool: "Bash", Arguments: `{"command":"export A_TOKEN=hunter2!later"}`, Files: map[string]string{
		"gone.env": storedrun.Removed, "env.bak": "A=hunter2!unchanged\nB=hunter2!viewer\nC=hunter2-option\n",
	}})
	run.Step(storedrun.Step{Tool: "Bash", Arguments: `{"command":"echo A=hunter2 >>.env"}`, Unfinished: true})
	run.Step(storedrun.Step{Tool: "Bash", Arguments: `{"command":"source .env && ./deploy.sh staging"}`, Unfinished: true})
	run.Add(runs.Event{Release: &runs.Release{Step: 99, Tools: []runs.ToolCall{{Name: "Write", Arguments: `{"content":"A=hunter2\nB=`, Size: 3000}}}})
	run.Die()

	text, page := everyForm(t, load(t, run.Run, report.Options{Environ: []string{"MY_SECRET=hunter2!viewer"}}))
	wantParts(t, text, "+PORT=80", "+package vault", "process.env.PORT", "--show-secrets", "source .env && ./deploy.sh staging", "+A=[secret]", "--api-key [secret]")
	if strings.Contains(text+page, "hunter2") {
		t.Errorf("a secret is shown:\n%s", text)
	}
	if text, _ = everyForm(t, load(t, run.Run, report.Options{ShowSecrets: true})); strings.Count(text, "+hunter2") != 4 || strings.Contains(text, "[secret]") {
		t.Errorf("not every secret is shown:\n%s", text)
	}
}

func TestWhatTheAgentWroteStaysText(t *testing.T) {
	const hostile = "</script><!--<img src=x>\x1b]0;x\a\u009b2J\r\u202e"
	run := storedrun.New(t, "job", nil)
	run.Command, run.Model = []string{hostile}, hostile
	run.Start(hostile)
	run.Step(storedrun.Step{Conversation: hostile, Prompt: hostile, Words: hostile, Result: hostile, Tool: hostile, Arguments: hostile, Files: map[string]string{hostile: hostile + "\xff\n"}})
	run.Step(storedrun.Step{Conversation: hostile, Words: hostile})
	run.Refuse(hostile, 400, hostile)
	run.Step(storedrun.Step{Prompt: hostile, Tool: hostile, Arguments: hostile, Unfinished: true})
	run.Add(runs.Event{Alarm: &runs.Alarm{Message: hostile, Halts: true}})
	run.Die()

	text, page := everyForm(t, load(t, run.Run, report.Options{}))
	if found := regexp.MustCompile(`[^\PC\n\t]`).FindString(text); found != "" || strings.Contains(text, "\xff") {
		t.Errorf("%q reaches the terminal", found)
	}
	if strings.Contains(page, "<img") || strings.Contains(page, "<!--") || strings.Count(page, "</script>") != 2 {
		t.Error("markup reaches the page")
	}
}

func TestADiffApplies(t *testing.T) {
	before := map[string]string{"a b.txt": "one\ntwo\n", "dos": "one\r\ntwo\r\n", "gone": "x\n", "deep/é": "no end"}
	after := map[string]string{"a b.txt": "one\n\t2\n", "dos": "one\r\n2\r\n", "gone": storedrun.Removed, "deep/é": "still no end", "new": "-- a\n"}
	run, start := storedrun.New(t, "job", before), storedrun.New(t, "copy", before).Workspace
	run.Start("a")
	run.Step(storedrun.Step{Tool: "Bash", Files: after})
	run.Stop(0)
	var diff strings.Builder
	for _, p := range load(t, run.Run, report.Options{}).Steps[0].Diff {
		p.WriteText(&diff)
	}
	apply := exec.Command("git", "apply", "-")
	apply.Dir, apply.Stdin, apply.Env = start, strings.NewReader(diff.String()), []string{"GIT_CEILING_DIRECTORIES=" + filepath.Dir(start)}
	if out, err := apply.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s\n%s", err, out, &diff)
	}
	for name, want := range after {
		if got, err := os.ReadFile(filepath.Join(start, name)); string(got) != want && (want != storedrun.Removed || err == nil) {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
}

func TestADiffSaysWhyItIsMissing(t *testing.T) {
	run := storedrun.New(t, "job", nil)
	run.Start("a")
	run.Step(storedrun.Step{Tool: "Bash", Files: map[string]string{"pruned": "x"}})
	run.Step(storedrun.Step{Tool: "Bash", Files: map[string]string{"binary": "\x00", "large": strings.Repeat("x", 2<<20), "long": strings.Repeat("x\n", 200_000), "empty": ""}})
	run.Stop(0)
	if err := os.Remove(filepath.Join(run.Store, "runs/job/generations/000000000002")); err != nil {
		t.Fatal(err)
	}
	text, _ := everyForm(t, load(t, run.Run, report.Options{}))
	wantParts(t, text, "pruned: checkpoint 2 is no longer kept", "binary: it is a binary file", "large: it has 2.0 MiB", "long: there is no room", "empty: it is empty")
}

func TestARunWhoseJournalIsGoneReportsItsGenerations(t *testing.T) {
	run := storedrun.Sample(t)
	if err := os.RemoveAll(filepath.Join(run.Store, "runs", run.ID(), "journal")); err != nil {
		t.Fatal(err)
	}
	if err := run.Release(t.Context()); err != nil {
		t.Fatal(err)
	}
	r := load(t, run.Run, report.Options{})
	text, _ := everyForm(t, r)
	if wantParts(t, text, "the journal lacks steps 1-8", "GENERATION"); r.Journal != "damaged" || r.State != report.Stopped || r.Cost != nil || len(r.Generations) != 5 {
		t.Errorf("got %+v, and %d generations", r.Summary, len(r.Generations))
	}
}

// Whatever a journal holds, its report can be shown, and stays text.
func FuzzJournal(f *testing.F) {
	sample := storedrun.Sample(f)
	ids, err := sample.ListJournal(f.Context())
	if err != nil {
		f.Fatal(err)
	}
	for _, id := range ids[:min(len(ids), 6)] {
		object, err := sample.ReadJournal(f.Context(), id)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(object)
	}
	control := regexp.MustCompile(`[^\PC\n\t]`)
	f.Fuzz(func(t *testing.T, object []byte) {
		run := storedrun.New(t, "job", nil)
		if err := run.Claim(t.Context(), t.TempDir()); err != nil {
			t.Fatal(err)
		}
		if _, err := run.AppendJournal(t.Context(), object); err != nil {
			t.Fatal(err)
		}
		r, err := report.Load(t.Context(), run.Run, report.Options{Prices: new(price.List)})
		if err != nil {
			return
		}
		if text, page := everyForm(t, r); control.MatchString(text) || strings.Count(page, "</script>") != 2 {
			t.Errorf("the report is:\n%q", text)
		}
	})
}
