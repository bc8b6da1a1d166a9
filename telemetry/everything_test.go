package telemetry

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

// full returns a record with every field set, so that one added later is exercised too.
func full[T any](edits ...func(*T)) T {
	var record T
	fill(reflect.ValueOf(&record).Elem())
	for _, edit := range edits {
		edit(&record)
	}
	return record
}

func fill(v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Now()))
	case v.Type() == reflect.TypeFor[error]():
		v.Set(reflect.ValueOf(errors.New("x")))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i))
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case v.Kind() == reflect.String:
		v.SetString("x")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(2)
	case v.CanFloat():
		v.SetFloat(2)
	case v.CanUint():
		v.SetUint(2)
	}
}

// playEverything gives the telemetry every kind of record.
func playEverything(r *rig) {
	r.request().fail(overloaded).answer("Bash")
	r.request().cutInText().decide(recovery.Situation{Failure: reset, Offline: true}).answer()
	r.request().answer()
	r.request().fail(rejected)
	r.request().end(proxy.OutcomeCancelled)
	for _, kind := range [][2]string{{"chat"}, {"generate_content"}, {"embeddings"}, {"count_tokens"}, {"", "GET"}, {"", "POST"}} {
		rec := r.Requests().Begin(full(func(q *proxy.Request) { q.Operation, q.HTTPMethod = kind[0], kind[1] }))
		attempt := full(func(a *proxy.Attempt) { a.Method = proxy.MethodOriginal })
		rec.Sending(attempt)
		rec.Progressed(attempt)
		rec.Attempted(attempt)
		rec.Decided(full(func(d *proxy.Decision) { d.Action = recovery.GiveUp }))
		rec.Ended(full(func(res *proxy.Result) { res.Outcome = proxy.OutcomeRefused }))
	}
	r.request(func(q *proxy.Request) { q.Key, q.WebSocket = proxy.KeyWithheld, true }).answer()
	drilled := r.request()
	drilled.next.Injected = true
	drilled.cutInText().answer()
	r.metrics.countDroppedLines(1)
	r.Introduce("claude", map[string]string{"team": "billing"})
	said := r.request()
	said.Recorder.(*request).Show(full[Content]())
	said.answer()
	subagent := full(func(in *Invocation) { in.TraceID, in.Joined, in.Outcome = newTraceID(), false, TurnFailed })
	turn := subagent
	turn.Key = ""
	r.InvocationEnded(subagent)
	r.InvocationEnded(turn)
	r.StepEnded(full(func(s *StepRun) { s.By = turn }))
	r.CallLost(full(func(c *LostCall) { c.By = turn }))
	for _, kind := range []AlarmKind{
		AlarmLimitNear, AlarmLimitReached, AlarmPriceUnknown, AlarmPriceEstimated, AlarmLoop,
		AlarmPodDied, AlarmPodStopped, AlarmCallInterrupted, AlarmCallRepeated, AlarmJournalDamaged, AlarmJournalFailing,
	} {
		r.Alarm(full(func(a *Alarm) { a.Kind = kind }))
	}
	r.metrics.countDropped("traces", 1)
	r.RunStands(full(func(s *Standing) { s.Labels = map[string]string{"team": "x"} }))
	r.RunWaiting(full[RunWait]())
	r.AgentRestarted(full[AgentRestart]())
	r.RunEnded(full(func(e *RunEnd) { e.State = "failed" }))

	c := r.Checkpoints()
	c.Watch(func() coordinator.Status { return full(func(s *coordinator.Status) { s.Origin = "" }) })
	c.Attempted(full[coordinator.Attempt]())
	c.Attempted(full(func(a *coordinator.Attempt) { a.Unreadable, a.Deferred, a.Hints.Missed = 0, time.Minute, 0 }))
	for _, outcome := range []coordinator.Outcome{coordinator.OutcomeCommitted, coordinator.OutcomeUnchanged, coordinator.OutcomeSuperseded, coordinator.OutcomeFailed} {
		c.Attempted(coordinator.Attempt{Outcome: outcome})
	}
	for _, outcome := range []coordinator.StartOutcome{coordinator.StartFresh, coordinator.StartRestored, coordinator.StartKept, coordinator.StartFailed} {
		c.Started(full(func(s *coordinator.Startup) { s.Outcome, s.Newest = outcome, 3 }))
	}
	c.Attempted(coordinator.Attempt{
		Outcome: coordinator.OutcomeCommitted, Overran: true, MassDeletion: &checkpoint.MassDeletion{}, Steps: &checkpoint.Steps{Held: checkpoint.StepSet{{1, 4}}},
	})
	for _, lacks := range []coordinator.Losses{{Abrupt: true}, {Damaged: []uint64{3}}} {
		c.Started(coordinator.Startup{Outcome: coordinator.StartRestored, Lacks: &lacks})
	}
	c.Stopped(coordinator.Handoff{Safe: true})
	c.Prepared(coordinator.Preparation{})
	c.Prepared(full[coordinator.Preparation]())
	c.Refused(full[coordinator.Refusal]())
	c.Pruned(coordinator.Pruning{})
	c.Pruned(full[coordinator.Pruning]())
	c.Stopped(full[coordinator.Handoff]())
	c.Stopped(coordinator.Handoff{Final: coordinator.FinalSkipped})
	c.Stopped(coordinator.Handoff{Final: coordinator.FinalNotReady})
}

// loggedInSource finds the lines that the module logs directly, with no record:
// calls like log.Warn("message", "key", value).
func loggedInSource(t *testing.T) (messages, keys []string) {
	t.Helper()
	logCall := regexp.MustCompile(`(?i)(log|logger|logger\(\)|local)\.(Debug|Info|Warn|Error)$`)
	visit := func(node ast.Node) bool {
		call, ok := node.(*ast.CallExpr)
		if !ok || !logCall.MatchString(types.ExprString(call.Fun)) {
			return true
		}
		for i, arg := range call.Args {
			if text, err := strconv.Unquote(types.ExprString(arg)); err == nil && i == 0 {
				messages = append(messages, text)
			} else if err == nil && i%2 == 1 {
				keys = append(keys, text)
			}
		}
		return false
	}
	for _, dir := range []string{".", "../cmd", "../internal"} {
		err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err == nil {
				ast.Inspect(file, visit)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return messages, keys
}
