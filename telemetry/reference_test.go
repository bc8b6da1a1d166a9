package telemetry

import (
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/testkit/manual"
)

// The reference must name all that is emitted, and nothing else.
func TestReferenceIsTrue(t *testing.T) {
	r := newRig(t, Options{RunID: "run", Report: "sidecar report", Version: "1", LogLevel: slog.LevelDebug},
		"KUBERNETES_SERVICE_HOST=set", "SENTRY_ENVIRONMENT=test", "OTEL_RESOURCE_ATTRIBUTES=k8s.namespace.name=agents",
		"OTEL_SERVICE_NAME=coder", "OTEL_PROPAGATORS=b3")
	playEverything(r)
	r.Checkpoints().Fenced(full[coordinator.Fencing]())
	got := r.finish()

	messages, logFields := loggedInSource(t)
	for _, line := range r.lines("") {
		messages = append(messages, line["msg"])
		logFields = slices.AppendSeq(logFields, maps.Keys(line))
	}
	var tags, details, spans, attributes []string
	for _, event := range got.Events {
		tags = slices.AppendSeq(tags, maps.Keys(event.Tags))
		details = slices.AppendSeq(details, maps.Keys(event.Contexts["details"]))
	}
	for _, span := range got.Spans {
		spans = append(spans, span.Name)
		attributes = slices.AppendSeq(attributes, maps.Keys(span.Attrs))
	}

	tables := readTables(t, "../docs/reference/telemetry.md")
	for heading, emitted := range map[string][]string{
		"Log messages":        messages,
		"Log fields":          logFields,
		"Sentry tags":         tags,
		"Sentry details":      slices.DeleteFunc(details, func(key string) bool { return slices.Contains(logFields, key) }),
		"Spans":               spans,
		"Span attributes":     attributes,
		"Resource attributes": slices.Collect(maps.Keys(got.Spans[0].Resource)),
	} {
		var listed []string
		for _, row := range tables[heading] {
			listed = append(listed, quoted(row[0])...)
		}
		compare(t, heading, listed, emitted)
	}
}

// This pod is not fenced, since that takes the run's gauges away. Its unusable setting counts as an error.
func TestReferenceHasEveryMetric(t *testing.T) {
	r := newRig(t, Options{RunID: "run", Report: "sidecar report"}, "OTEL_PROPAGATORS=b3")
	playEverything(r)
	page := r.scrape()
	var instruments []string
	for _, metric := range r.finish().Metrics {
		instruments = append(instruments, metric.Name)
	}
	slices.Sort(instruments)
	table := "| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n"
	for _, name := range slices.Compact(instruments) {
		table += describeMetric(t, page, name)
	}
	manual.Read(t, "docs/reference/telemetry.md").WantGenerated(t, table)
}

func TestRunbookExplainsEveryCauseAndReason(t *testing.T) {
	var defined, listed []string
	constant := regexp.MustCompile(`(?:Cause|Reason) += "(\w+)"`)
	for _, match := range constant.FindAllStringSubmatch(read(t, "../recovery/failure.go")+read(t, "../recovery/decide.go"), -1) {
		defined = append(defined, match[1])
	}
	tables := readTables(t, "../docs/reference/runbook.md")
	for _, row := range append(tables["Causes"], tables["Reasons"]...) {
		listed = append(listed, quoted(row[0])...)
	}
	compare(t, "Runbook", listed, defined)
}

func TestEveryAlertHasARunbookEntryAndATest(t *testing.T) {
	alerts, runbook, tests := read(t, "../configs/prometheus/alerts.yaml"), read(t, "../docs/reference/runbook.md"), read(t, "../configs/prometheus/alerts_test.yaml")
	rules := strings.Split(alerts, "- alert: ")[1:]
	wantEqual(t, len(rules), strings.Count(runbook, "\n### Sidecar"))
	for _, rule := range rules {
		name, _, _ := strings.Cut(rule, "\n")
		link := "runbook: docs/reference/runbook.md#" + strings.ToLower(name) + "\n"
		if !strings.Contains(rule, link) || !strings.Contains(runbook, "\n### "+name+"\n") || !strings.Contains(tests, link) {
			t.Errorf("%s lacks its link, its entry, or a test in which it fires", name)
		}
	}
}

func TestEveryIssueNamesAnEntryOfTheRunbook(t *testing.T) {
	r := newRig(t, Options{})
	playEverything(r)
	headings := strings.ReplaceAll(strings.ToLower(read(t, "../docs/reference/runbook.md")), " ", "-")
	for _, event := range r.finish().Events {
		if entry, _ := strings.CutPrefix(texts(event.Contexts["run"])["runbook"], runbook); !strings.Contains(headings, "#-"+entry+"\n") {
			t.Errorf("%s names %q", event.Exception[0].Type, entry)
		}
	}
}

// describeMetric returns a metric's row, from what /metrics says of it.
func describeMetric(t *testing.T, page, name string) string {
	t.Helper()
	about := regexp.MustCompile(`# HELP (` + strings.ReplaceAll(name, ".", "_") + `(?:_(seconds|bytes))?) (.*)\n# TYPE \w+ (\w+)`).FindStringSubmatch(page)
	if about == nil {
		t.Fatalf("/metrics lacks %s", name)
	}
	family, unit, help, kind := about[1], about[2], about[3], about[4]
	labels := map[string]bool{}
	for _, line := range series(page, family+map[string]string{"counter": "_total", "histogram": "_count"}[kind]) {
		line, _, _ = strings.Cut(line, " # ")
		for _, match := range regexp.MustCompile(`(\w+)="`).FindAllStringSubmatch(line, -1) {
			labels[match[1]] = true
		}
	}
	var cell []string
	for group, members := range map[string][]string{
		"Call":    {"gen_ai_operation_name", "gen_ai_provider_name", "gen_ai_request_model", "server_address", "server_port"},
		"Request": {"route", "model", "injected"},
	} {
		if !slices.ContainsFunc(members, func(label string) bool { return !labels[label] }) {
			maps.DeleteFunc(labels, func(label string, _ bool) bool { return slices.Contains(members, label) })
			cell = append(cell, group)
		}
	}
	for _, label := range slices.Sorted(maps.Keys(labels)) {
		cell = append(cell, manual.Code(label))
	}
	return manual.Row(manual.Code(name), strings.TrimSuffix(kind+", "+unit, ", "), strings.Join(cell, ", "), help)
}

func compare(t *testing.T, what string, listed, emitted []string) {
	t.Helper()
	slices.Sort(emitted)
	emitted = slices.Compact(emitted)
	unlisted := slices.Clone(emitted)
	placeholder := regexp.MustCompile(`\b[A-Z]+\b`)
	for _, name := range listed {
		pattern := regexp.MustCompile("^" + placeholder.ReplaceAllStringFunc(regexp.QuoteMeta(name), func(word string) string {
			if word == "GET" || word == "POST" {
				return word
			}
			return ".+"
		}) + "$")
		if !slices.ContainsFunc(emitted, pattern.MatchString) {
			t.Errorf("%s: %q is in the docs, but is never emitted", what, name)
		}
		unlisted = slices.DeleteFunc(unlisted, pattern.MatchString)
	}
	for _, name := range unlisted {
		t.Errorf("%s: %q is emitted, but is not in the docs", what, name)
	}
}

// readTables returns the cells of the rows that start with a name, under each heading.
func readTables(t *testing.T, path string) map[string][][]string {
	t.Helper()
	tables, heading := map[string][][]string{}, ""
	for line := range strings.Lines(read(t, path)) {
		if title, ok := strings.CutPrefix(line, "## "); ok {
			heading = strings.TrimSpace(title)
		} else if strings.HasPrefix(line, "| `") {
			cells := strings.Split(line, "|")[1:]
			for i := range cells {
				cells[i] = strings.TrimSpace(cells[i])
			}
			tables[heading] = append(tables[heading], cells)
		}
	}
	return tables
}

func quoted(cell string) (names []string) {
	for i, part := range strings.Split(cell, "`") {
		if i%2 == 1 {
			names = append(names, part)
		}
	}
	return names
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
