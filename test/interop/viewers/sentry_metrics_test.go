//go:build interop

package viewers_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/promtest"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

var keepServers = flag.Duration("keep-servers", 0, "how long to leave the viewers up after the runs, for a browser in the same network namespace")

func TestSixShortRunsInSentryAndPrometheus(t *testing.T) {
	t.Parallel()
	sentry := startBugsink(t)
	// A shell and Sentry's scrubber would each spoil this path.
	store := filepath.Join(t.TempDir(), "team's secrets")
	n := &night{t: t, store: store, admin: sidecartest.FreeAddress(t), dsn: sentry.dsn, reports: map[string]gjson.Result{}}
	interval := "15s" // as shipped, which is longer than any of the runs
	if testing.Short() {
		interval = "2s"
	}
	prometheus := promtest.Start(t, fmt.Sprintf("global: {scrape_interval: %s, evaluation_interval: 1s}\nrule_files: [%q]\n"+
		"scrape_configs: [{job_name: agent-sidecar, static_configs: [{targets: [%q]}]}]\n", interval, promtest.Shipped(t, "prometheus/alerts.yaml"), n.admin))
	n.play()

	t.Run("issues", func(t *testing.T) { checkIssues(t, n, sentry.issues()) })
	t.Run("a request's issue", func(t *testing.T) { checkRequestIssue(t, sentry) })
	t.Run("alerts", func(t *testing.T) { checkAlerts(t, prometheus) })
	t.Run("dashboard", func(t *testing.T) { checkRunPanels(t, n, prometheus) })
	t.Logf("Bugsink is at %s, for admin@example.org with the password dummy, and Prometheus at %s", sentry.url, prometheus)
	time.Sleep(*keepServers)
}

// lastTrace returns that of the turn in which a run made its last step.
func (n *night) lastTrace(id string) string {
	return n.reports[id].Get("steps.@reverse.0.trace_id").Str
}

func checkIssues(t *testing.T, n *night, issues map[string][]gjson.Result) {
	const oneStep = "step 1: Bash: finished"
	for title, want := range map[string]struct{ run, says, entry, lastStep string }{
		"Run failed: rejected":              {"rejected", "the upstream answered 400 invalid_request_error: max_tokens is too large", "run-failed", oneStep},
		"Run failed: key_refused":           {"bad-key", "the upstream answered 401 authentication_error", "run-failed", oneStep},
		"Run limit reached: max_run_tokens": {"dear", "the run has reached its limit", "run-limit-reached", "step 1: Bash: "},
		"Pod died: call_interrupted":        {"deploy", "Bash (step 3) may have run", "pod-died", "step 3: Bash: interrupted"},
	} {
		events := issues[title]
		if delete(issues, title); len(events) != 1 {
			t.Errorf("%s has %d events", title, len(events))
			continue
		}
		event, trace := normalised(t, events[0]), n.lastTrace(want.run)
		text := event.Get("exception.values.0.value").Str
		for what, holds := range map[string]bool{
			"is valid":            !event.Get("errors").Exists(),
			"says why first":      strings.HasPrefix(text, want.says),
			"has the run":         event.Get(`tags.#(0=="run_id").1`).Str == want.run,
			"has a cost":          event.Get("contexts.run.cost_usd").Float() > 0,
			"has the label":       event.Get(`tags.#(0=="label.team").1`).Str == "billing",
			"is in the trace":     trace != "" && event.Get("contexts.trace.trace_id").Str == trace,
			"links to the trace":  strings.Contains(text, "https://traces.example.com/"+trace),
			"names the runbook":   strings.Contains(text, "docs/reference/runbook.md#"+want.entry),
			"has the last step":   strings.HasPrefix(event.Get(`breadcrumbs.values.#(category=="step")#|@reverse|0.message`).Str, want.lastStep),
			"holds no content":    !strings.Contains(events[0].Raw, private),
			"leads to its report": strings.HasPrefix(shell(t, regexp.MustCompile(`sidecar report .*`).FindString(text)), "Run "+want.run+" "),
		} {
			if !holds {
				t.Errorf("%s: it is not true that the event %s:\n%s", title, what, event.Raw)
			}
		}
	}
	if len(issues) > 0 {
		t.Errorf("more issues: %q", slices.Collect(maps.Keys(issues)))
	}
}

// Nobody resumes the clients of a plain serve, so their failures are events, and two pods' are one issue.
func checkRequestIssue(t *testing.T, sentry *bugsink) {
	model := sidecartest.Upstream(t, fakemodel.Script(fakemodel.Refuse(529)))
	for range 2 {
		sidecar := binary.Serve(t, []string{"SENTRY_DSN=" + sentry.dsn}, "--upstream", model.URL, "--max-recovery-attempts", "0")
		_, _ = telemetrytest.Agent{URL: sidecar.URL, Model: "m"}.Turn(private)
		defer sidecar.Kill()
	}
	var events []gjson.Result
	telemetrytest.Eventually(t, "two events", func() bool {
		events = sentry.issues()["Upstream overloaded ("+model.Address()+")"]
		return len(events) == 2
	})
	event := normalised(t, events[0])
	if !strings.HasPrefix(event.Get("exception.values.0.value").Str, "the upstream answered 529 overloaded_error: Overloaded\n") ||
		!strings.HasPrefix(event.Get("logentry.formatted").Str, "MultiAgent request failed; not recovering") || event.Get("errors").Exists() {
		t.Errorf("got %s", event.Raw)
	}
}

// shell runs a command as it would be pasted.
func shell(t *testing.T, command string) string {
	cmd := exec.Command("sh", "-c", command)
	cmd.Dir, cmd.Env = t.TempDir(), []string{"HOME=" + t.TempDir(), "PATH=" + filepath.Dir(string(binary)) + ":" + os.Getenv("PATH")}
	out, _ := cmd.CombinedOutput()
	return string(out)
}

func checkAlerts(t *testing.T, prometheus promtest.Server) {
	want := promtest.Samples{
		"SidecarRunFailed rejected rejected": 1, "SidecarRunFailed key_refused bad-key": 1, "SidecarRunHalted max_run_tokens dear": 1,
		"SidecarKeyRefused": 1, "SidecarUncleanHandoff": 1,
	}
	var got promtest.Samples
	defer func() { t.Log(got) }()
	telemetrytest.Eventually(t, fmt.Sprint("just the alerts ", want), func() bool {
		got, _ = prometheus.Query(`count by (alertname, cause, run_id) (ALERTS{alertname!="SidecarUpstreamDegraded"})`)
		return maps.Equal(got, want)
	})
}

func checkRunPanels(t *testing.T, n *night, prometheus promtest.Server) {
	panels := map[string]string{}
	for _, panel := range promtest.ReadDashboard(t).Panels {
		if len(panel.Targets) > 0 {
			panels[panel.Title] = panel.Targets[0].Expr
		}
	}
	cost, table := 0.0, promtest.Samples{}
	for id, report := range n.reports {
		usd := report.Get("cost_usd").Float()
		if cost += usd; usd == 0 {
			t.Errorf("run %s was free", id)
		}
		table[strings.Join([]string{report.Get("cause").Str, id, report.Get("state").Str}, " ")] = usd
	}
	all := promtest.Fill
	one := func(expr string) string { return all(strings.ReplaceAll(expr, "$run", "smooth")) }
	later := func(expr string) string { return all(strings.ReplaceAll(expr, "time()", "time() + 600")) }
	for expr, want := range map[string]promtest.Samples{
		all(panels["Finished"]): {"": 3},
		all(panels["Healed"]):   {"reset": 1, "silent": 1},
		all(panels["Failed"]):   {"rejected": 1, "key_refused": 1},
		all(panels["Stopped"]):  {"max_run_tokens": 1},
		all(panels["Running"]):  {},
		later(panels["Silent"]): {},
		all(panels["Cost"]):     {"": cost},
		one(panels["Cost"]):     {"": n.reports["smooth"].Get("cost_usd").Float()},
		one(panels["Requests"]): {"": 2},

		all("sum by (cause, run_id, state) (" + panels["Runs"] + ")"): table,
		one("count by (trace_id) (" + panels["Runs"] + ")"):           {n.lastTrace("smooth"): 1},
		// Each of these runs counts as far as the one before it.
		all("sum(" + strings.ReplaceAll(panels["Spent in the time range"], "$run", "smooth|rejected|bad-key") + ")"): {
			"": n.reports["smooth"].Get("cost_usd").Float() + n.reports["rejected"].Get("cost_usd").Float() + n.reports["bad-key"].Get("cost_usd").Float(),
		},
	} {
		got, err := prometheus.Query(expr)
		if diff := cmp.Diff(want, got, cmpopts.EquateApprox(0, 1e-9)); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", expr, err, diff)
		}
	}
	t.Logf("the six reports sum to $%.6f", cost)
}
