//go:build interop

// Package prometheus_test has a real Prometheus scrape real sidecars under
// faults, and checks every query that the project ships. It needs prometheus
// and promtool on PATH.
package prometheus_test

import (
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"agent-sidecar/internal/testkit/promtest"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

const configs = "../../../configs/"

var binary sidecartest.Binary

func TestMain(m *testing.M) { os.Exit(sidecartest.Main(m, &binary)) }

type samples = promtest.Samples

// some stands for any value above zero, where time or chance decides it.
const some = -1

// panels has what each query of each panel must return for the fleet, without its healthy pod.
var panels = map[string][]samples{
	"Running": {{"": 2}},
	"Cost":    {{"": some}},

	"Requests":                              {{"": 13}},
	"Given up":                              {{"": 4}},
	"Rejected (4xx)":                        {{"": 1}},
	"In flight":                             {{"": 0}},
	"Failures by reason":                    {{"overloaded false down budget_exhausted": 3, "quota false broke not_recoverable": 1, "rejected false unknown not_recoverable": 1}},
	"Time that failures added to a request": {{"": some}, {"": some}},

	"Share of sends that failed": {{"retried": 0.5, "resumed": 0.5, "down": 1, "broke": 1}},
	"Failed sends by cause":      {{"overloaded": 6, "reset": 2, "quota": 1}},
	"Time to first chunk, p95":   {{"tools": some, "retried": some, "resumed": some}},

	"Turns saved":               {{"": 2}},
	"Requests saved, by method": {{"original": 1, "continuation": 1}},
	"Time spent recovering":     {{"": some}},
	"Tokens billed twice":       {{"input": some, "output": some}},
	"Recoveries":                {{"retry succeeded": 1, "retry failed": 3, "resume succeeded": 1}},
	"Seams":                     {{"anchored": 1}},
	"Tokens":                    {{"": some}, {"": some}, {"": some}},

	"Time by who took it":          {timeTakers},
	"Time, as it went":             {timeTakers},
	"Model calls, p95":             {{"tools": some, "retried": some, "resumed": some, "down": some, "broke": some, "unknown": some}, {"tools": some, "retried": some, "resumed": some}},
	"Tool runs, p95":               {{"": some}},
	"The sidecar's own delay, p95": {{"": some}},

	"Unsaved steps":          {{"": 1}},
	"Unsaved work":           {{"": some}},
	"Oldest last checkpoint": {{"": some}},
	"Clean handoffs":         {{"": 0}},
	"Unclean handoffs":       {{"": 1}},
	"Not ready":              {{"": 1}},
	"Fenced":                 {{"": 1}},
	"Unsaved work by run":    {{"overfull big": some, "faulty stormy": 0, "fenced stormy": 0, "unready cloned": 0}},
	"Checkpoints":            {{"committed": some, "too_large failed": some}},
	"Checkpoint time, p95":   {{"read": some, "upload": some, "restore": some}},

	"Spent in the time range":             {{"answers": some, "recovery": some}},
	"Calls without a price":               {{"": 1}},
	"Cost by model":                       {{"tools": some, "retried": some}},
	"Loops, limits and interrupted calls": {{"limit_near": 1}},
}

// None of the fleet's runs ends. The test of the viewers has these.
var ofEndedRuns = []string{"Finished", "Healed", "Failed", "Stopped", "Silent", "Runs", "SidecarRunFailed", "SidecarRunHalted", "SidecarRunSilent"}

var timeTakers = samples{"model": some, "recovery": some, "tools": some, "sidecar": some}

// These series come or not as races fall.
var incidental = []string{"unchanged", "superseded", "fenced failed", "agent_reading"}

// alerts has what each rule's expression must return, the healthy pod included.
var alerts = map[string]samples{
	"SidecarGivingUp":           {"overloaded false budget_exhausted default": 3},
	"SidecarUpstreamUnusable":   {"quota": 1},
	"SidecarKeyRefused":         {"": some},
	"SidecarUpstreamDegraded":   {"false down": 1},
	"SidecarCheckpointsFailing": {"": 1},
	"SidecarWorkAtRisk":         {"": 1},
	"SidecarCheckpointPartial":  {"faulty": some},
	"SidecarWorkspaceNotReady":  {"": 1},
	"SidecarFenced":             {"fenced": 1},
	"SidecarUncleanHandoff":     {"faulty": 0},
	"SidecarDown":               {"dead": 0},
	"SidecarTelemetryFailing":   {"traces": some},
}

// A test cannot wait 20 minutes, nor keep a file from root, so some rules are
// aimed at the nearest thing. Their own values are tested with promtool.
var withinReach = strings.NewReplacer("> 1200", "> 0", "ready offset 10m", "ready", `kind="partial"`, `kind="prepare"`,
	`cause="key_refused"`, `cause="quota"`)

func TestShippedFilesPassPromtool(t *testing.T) {
	promtool(t, "", "check", "config", configs+"prometheus/prometheus.yaml")
	promtool(t, "", "test", "rules", configs+"prometheus/alerts_test.yaml")
}

func TestEveryQueryAgainstAFleetInTrouble(t *testing.T) {
	f := startFleet(t)
	s := startPrometheus(t, f)

	t.Run("metrics", func(t *testing.T) {
		_, page := f.pods["faulty"].Admin("/metrics")
		promtool(t, page, "check", "metrics")
	})
	t.Run("alerts", func(t *testing.T) {
		var file struct {
			Groups []struct {
				Rules []struct{ Alert, Expr string }
			}
		}
		if err := yaml.Unmarshal(read(t, "prometheus/alerts.yaml"), &file); err != nil {
			t.Fatal(err)
		}
		checked := 0
		for _, group := range file.Groups {
			for _, rule := range group.Rules {
				if slices.Contains(ofEndedRuns, rule.Alert) {
					continue
				}
				s.check(t, rule.Alert, withinReach.Replace(rule.Expr), alerts[rule.Alert])
				checked++
			}
		}
		if checked != len(alerts) {
			t.Errorf("%d rules, but %d expectations", checked, len(alerts))
		}
	})
	t.Run("dashboard", func(t *testing.T) { checkDashboard(t, s) })
}

func checkDashboard(t *testing.T, s server) {
	dashboard := promtest.ReadDashboard(t)
	for _, panel := range dashboard.Panels {
		later := func() string {
			return promtest.Fill(strings.ReplaceAll(panel.Targets[0].Expr, "time()", "time() + 600"))
		}
		switch panel.Title {
		case "Silent":
			s.check(t, panel.Title, later(), samples{"": 2})
		case "Runs":
			s.check(t, panel.Title, "count by (state) ("+later()+")", samples{"silent": 2})
		}
		if slices.Contains(ofEndedRuns, panel.Title) {
			continue
		}
		if len(panel.Targets) != len(panels[panel.Title]) {
			t.Errorf("%s has %d queries, but %d expectations", panel.Title, len(panel.Targets), len(panels[panel.Title]))
			continue
		}
		for i, target := range panel.Targets {
			expr := promtest.Fill(target.Expr)
			s.check(t, panel.Title, expr, panels[panel.Title][i])
			if target.Exemplar {
				s.checkExemplars(t, panel.Title, expr)
			}
		}
		if panel.Title == "Clean handoffs" {
			s.check(t, panel.Title, promtest.Fill(strings.ReplaceAll(panel.Targets[0].Expr, "$job", "healthy")), samples{"": 1})
		}
	}

	choices := map[string]string{"job": "agent-sidecar healthy", "run": "big cloned stormy", "instance": "faulty fenced overfull unready"}
	for _, v := range dashboard.Templating.List {
		if v.Type == "query" {
			parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(promtest.Fill(v.Query))
			got, err := promtest.Get[[]string](s.Server, "label/"+parts[2]+"/values", url.Values{"match[]": {parts[1]}})
			if err != nil || strings.Join(got, " ") != choices[v.Name] {
				t.Errorf("variable %s offers %q (%v), want %s", v.Name, got, err, choices[v.Name])
			}
		}
	}
}

func (s server) check(t *testing.T, name, expr string, want samples) {
	t.Helper()
	got, err := s.Query(expr)
	if err != nil || len(want) == 0 {
		t.Errorf("%s: %d expected series, error %v", name, len(want), err)
	}
	for key, value := range got {
		if slices.Contains(incidental, key) {
			delete(got, key)
		} else if want[key] == some && value > 0 {
			got[key] = some
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", name, diff)
	}
}

func (s server) checkExemplars(t *testing.T, name, expr string) {
	t.Helper()
	type series struct {
		Exemplars []struct{ Labels map[string]string }
	}
	telemetrytest.Eventually(t, "an exemplar for "+name, func() bool {
		got, err := promtest.Get[[]series](s.Server, "query_exemplars", url.Values{"query": {expr}})
		return err == nil && len(got) > 0 && len(got[0].Exemplars[0].Labels["trace_id"]) == 32
	})
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func read(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(configs + name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}
