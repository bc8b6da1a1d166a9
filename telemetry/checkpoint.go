package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/plain"
)

// One failed attempt is mended by the next. This many in a row is an outage.
const failuresForError = 3

type checkpoints struct{ *Telemetry }

func (c checkpoints) Attempted(a coordinator.Attempt) {
	failed := a.Outcome == coordinator.OutcomeFailed
	e := event{
		level: slog.LevelInfo, message: "checkpoint " + string(a.Outcome), err: a.Err, cause: a.Cause,
		span: "checkpoint", start: a.Start, end: a.End, traceID: a.TraceID,
		fields: fields{
			when(a.Generation > 0, slog.Uint64("generation", a.Generation)),
			slog.String("trigger", string(a.Trigger)),
			slog.String("outcome", string(a.Outcome)),
			when(!failed, slog.Bool("clean", a.Clean && a.Unreadable == 0)),
			when(a.Unreadable > 0, slog.Bool("partial", true)),
			slog.String("steps", heldSteps(a.Steps)),
			when(a.Forced, slog.Bool("forced", true)),
			when(a.Deferred >= time.Second, slog.Duration("deferred", a.Deferred)),
			when(!failed, slog.Int64("files", a.Files)),
			when(!failed, slog.Int64("bytes", a.Bytes)),
			when(!failed, slog.Int64("changed_files", a.ChangedFiles)),
			when(a.Hints.Used, slog.Bool("hinted", true)),
			when(a.Hints.Examined > 0, slog.Int64("examined_paths", a.Hints.Examined)),
			when(a.StoredBytes > 0, slog.Int64("uploaded_bytes", a.StoredBytes)),
			when(a.Unreadable > 0, slog.Int64("unreadable_files", a.Unreadable)),
			when(a.Unstable > 0, slog.Int64("unstable_files", a.Unstable)),
			slog.String("problems", nameProblems(a.Problems)),
			slog.String("stage", a.Stage),
			when(failed, slog.Int("failures", a.Failures)),
		},
	}
	switch {
	case a.Cause == "fenced": // Fenced makes the issue
		e.level = slog.LevelWarn
	case failed:
		e.level, e.title = slog.LevelWarn, "Checkpoint failed: "+a.Cause
		if a.Failures >= failuresForError {
			e.level = slog.LevelError
		}
	case a.Unreadable > 0:
		e.level, e.message, e.title = slog.LevelWarn, "checkpoint is partial; some files could not be read", "Checkpoint is partial"
	case a.Forced:
		e.level, e.message = slog.LevelWarn, "checkpoint forced; the agent stayed busy"
	case a.Overran:
		e.level, e.message = slog.LevelWarn, "checkpoint read was slow; tool calls went ahead without it"
	case a.Outcome != coordinator.OutcomeCommitted:
		if e.level = slog.LevelDebug; a.TraceID == "" {
			e.span = "" // an idle sidecar would fill its last turn with these
		}
	}
	ctx := c.emit(e)
	c.stage(ctx, "read", a.Start, a.ReadEnd)
	c.stage(ctx, "upload", a.UploadStart, a.End)

	c.metrics.saves.Add(ctx, 1, labels(label("trigger", a.Trigger), label("outcome", a.Outcome), label("cause", a.Cause), attribute.Bool("clean", a.Clean)))
	c.metrics.stored.Add(ctx, a.StoredBytes)
	if a.Unreadable > 0 {
		c.countProblem(ctx, "partial")
	}
	if a.Forced {
		c.countProblem(ctx, "forced")
	}
	if a.Overran {
		c.countProblem(ctx, "slow_read")
	}
	c.reportHints(a)
	if d := a.MassDeletion; d != nil {
		c.countProblem(c.emit(event{
			level: slog.LevelWarn, message: "most of the workspace was deleted; the generation before is kept",
			title: "Agent deleted most of its workspace", cause: "mass_deletion", end: a.End, traceID: a.TraceID,
			fields: fields{
				slog.Uint64("generation", a.Generation), slog.Uint64("kept_generation", d.Before),
				slog.Int64("files", d.FilesAfter), slog.Int64("files_before", d.FilesBefore),
			},
		}), "mass_deletion")
	}
}

func (c checkpoints) reportHints(a coordinator.Attempt) {
	switch h := a.Hints; {
	case h.Missed > 0:
		var missed []checkpoint.Problem
		for _, path := range h.FirstMissed {
			missed = append(missed, checkpoint.Problem{Path: path, Reason: "it changed without an event"})
		}
		c.countProblem(c.emit(event{
			level: slog.LevelWarn, message: "a full scan found changes that steps had missed; from now on steps look at every file",
			title: "Step checkpoints missed a change", cause: "missed_change", end: a.End, traceID: a.TraceID,
			fields: fields{
				when(a.Generation > 0, slog.Uint64("generation", a.Generation)),
				slog.Int("missed_paths", h.Missed), slog.String("problems", nameProblems(missed)),
			},
		}), "missed_change")
	case h.Stopped != nil && !errors.Is(h.Stopped, errors.ErrUnsupported):
		c.emit(event{level: slog.LevelInfo, message: "change events cannot be used; steps look at every file", end: a.End, err: h.Stopped})
	}
}

// heldSteps names the finished steps, or the last of them if there are many gaps.
func heldSteps(steps *checkpoint.Steps) string {
	if steps == nil {
		return ""
	}
	const most = 8
	if n := len(steps.Held); n > most {
		return "..., " + steps.Held[n-most:].String()
	}
	return steps.Held.String()
}

func nameProblems(problems []checkpoint.Problem) string {
	const most, maxPathBytes = 3, 200
	var named []string
	for _, p := range problems[:min(len(problems), most)] {
		named = append(named, plain.Clip(p.Path, maxPathBytes)+": "+p.Reason)
	}
	return strings.Join(named, "; ")
}

func (c checkpoints) stage(ctx context.Context, name string, start, end time.Time) {
	if start.IsZero() || end.IsZero() {
		return
	}
	if trace.SpanContextFromContext(ctx).IsValid() {
		_, span := c.tracer.Start(ctx, "checkpoint "+name, trace.WithTimestamp(start))
		c.endOnceIntroduced(span, end)
	}
	c.metrics.saveDuration.Record(ctx, end.Sub(start).Seconds(), labels(label("stage", name)))
}

func (c checkpoints) Started(s coordinator.Startup) {
	e := event{
		level: slog.LevelInfo, span: "workspace start", start: s.Start, end: s.End, err: s.Err,
		fields: fields{slog.String("outcome", string(s.Outcome)), when(s.Try > 1, slog.Int("try", s.Try))},
	}
	switch s.Outcome {
	case coordinator.StartFresh:
		e.message = "workspace is new; the run has no checkpoint yet"
	case coordinator.StartKept:
		e.message = "workspace kept; the sidecar restarted alone"
	case coordinator.StartRestored:
		e.message = "workspace restored"
		e.fields = append(e.fields,
			slog.Uint64("generation", s.Generation),
			when(s.Newest > s.Generation, slog.Uint64("newest", s.Newest)),
			slog.Duration("age", s.Start.Sub(s.SavedAt)),
			slog.String("trigger", string(s.Trigger)),
			slog.Bool("clean", s.Clean),
			when(s.Partial, slog.Bool("partial", true)),
			slog.String("steps", heldSteps(s.Steps)),
			slog.String("from", s.Origin),
			slog.Bool("handed_over", s.HandedOver),
			slog.Int64("files", s.Files),
			slog.Int64("bytes", s.Bytes),
			when(s.Interrupted, slog.Bool("interrupted", true)),
			slog.String("moved_aside", s.MovedAside))
	case coordinator.StartRefused, coordinator.StartFailed:
		e.level, e.message, e.cause = slog.LevelError, "workspace not ready", string(s.Outcome)
		e.title = "Workspace not ready: restore " + e.cause
		if s.Try&(s.Try-1) != 0 { // tries come every few seconds, so only the 1st, 2nd, 4th... are told
			e.level, e.span, e.title = slog.LevelDebug, "", ""
		}
	}
	ctx := c.emit(e)
	c.metrics.starts.Add(ctx, 1, labels(label("outcome", s.Outcome)))
	if s.Outcome == coordinator.StartRestored {
		c.metrics.saveDuration.Record(ctx, s.End.Sub(s.Start).Seconds(), labels(label("stage", "restore")))
		c.reportLosses(s)
	}
}

func (c checkpoints) reportLosses(s coordinator.Startup) {
	if s.Lacks == nil {
		return
	}
	e := event{
		level: slog.LevelWarn, message: "restored workspace is not exactly the last pod's", end: s.End,
		fields: fields{slog.Uint64("generation", s.Generation), slog.String("lacks", strings.Join(s.Lacks.Lines(), " | "))},
	}
	if len(s.Lacks.Damaged) > 0 {
		e.level, e.message = slog.LevelError, "newest checkpoint is damaged; started from an older one"
		e.title, e.cause = "Pod started from an older checkpoint", "damaged"
	}
	c.emit(e)
}

func (c checkpoints) Prepared(p coordinator.Preparation) {
	e := event{
		level: slog.LevelDebug, message: "prepare command finished", span: "checkpoint prepare", start: p.Start, end: p.End, err: p.Err,
		fields: fields{slog.String("trigger", string(p.Trigger))},
	}
	if p.Err != nil {
		e.level, e.message, e.title, e.cause = slog.LevelWarn, "prepare command failed", "Checkpoint prepare command failed", "prepare"
	}
	if ctx := c.emit(e); p.Err != nil {
		c.countProblem(ctx, "prepare")
	}
}

func (c checkpoints) Refused(r coordinator.Refusal) {
	c.countProblem(c.emit(event{
		level: slog.LevelWarn, message: "declaration refused", err: r.Err,
		fields: fields{slog.String("reason", r.Reason), slog.String("path", r.Path), when(r.Line > 0, slog.Int("line", r.Line))},
	}), "declaration")
}

func (c checkpoints) Pruned(p coordinator.Pruning) {
	e := event{
		level: slog.LevelInfo, message: "old checkpoints pruned", span: "checkpoint prune", start: p.Start, end: p.End, err: p.Err,
		fields: fields{slog.Int("generations", p.Generations), slog.Int64("bytes", p.Bytes)},
	}
	if p.Err != nil {
		e.level, e.message, e.title, e.cause = slog.LevelWarn, "pruning failed", "Checkpoint pruning failed", "prune"
	} else if p.Generations == 0 && p.Bytes == 0 {
		e.level, e.span = slog.LevelDebug, ""
	}
	if ctx := c.emit(e); p.Err != nil {
		c.countProblem(ctx, "prune")
	}
}

func (c checkpoints) Fenced(f coordinator.Fencing) {
	c.run.fence()
	c.emit(event{
		level: slog.LevelError, message: "fenced; a newer pod has taken this run", title: "Pod fenced by a newer pod",
		span: "fenced", start: f.Time, end: f.Time, err: f.Err, cause: "fenced",
	})
}

func (c checkpoints) Stopped(h coordinator.Handoff) {
	e := event{
		level: slog.LevelInfo, message: "handoff complete; all work is saved", span: "handoff", start: h.Start, end: h.End, err: h.Err,
		fields: fields{
			slog.Bool("safe", h.Safe),
			slog.String("final", string(h.Final)),
			slog.String("reason", h.Reason),
			slog.Uint64("generation", h.Generation),
			when(!h.Safe, slog.Int("unsaved_steps", h.UnsavedSteps)),
			when(!h.Safe, slog.Duration("unsaved", h.Unsaved)),
		},
	}
	if h.Final == coordinator.FinalSkipped {
		c.emit(event{
			level: slog.LevelWarn, message: "final checkpoint skipped; too little time was left",
			fields: fields{slog.Duration("budget", h.Budget), slog.Duration("floor", h.Floor)},
		})
	}
	if !h.Safe || h.Err != nil {
		e.cause = string(h.Final)
	}
	switch {
	case h.Final == coordinator.FinalNotReady:
		e.message = "stopped before the workspace was ready; nothing to save"
	case !h.Safe:
		e.level, e.message, e.title = slog.LevelError, "handoff incomplete; some work is not saved", "Pod stopped with unsaved work: "+e.cause
	case h.InTool:
		e.level, e.message = slog.LevelWarn, "handoff in the middle of a tool; finished steps are saved, and the next pod may undo the rest"
	}
	c.metrics.handoffs.Add(c.emit(e), 1, labels(label("final", h.Final), attribute.Bool("safe", h.Safe)))
}

func (c checkpoints) countProblem(ctx context.Context, kind string) {
	c.metrics.problems.Add(ctx, 1, labels(label("kind", kind)))
}

func (c checkpoints) Watch(status func() coordinator.Status) {
	// A gauge's read says whether it has a value yet.
	gauge := func(name, unit, help string, read func(coordinator.Status) (float64, bool)) {
		_, err := c.metrics.meter.Float64ObservableGauge("sidecar.checkpoint."+name, metric.WithUnit(unit), metric.WithDescription(help),
			metric.WithFloat64Callback(func(_ context.Context, o metric.Float64Observer) error {
				if value, ok := read(status()); ok {
					o.Observe(value)
				}
				return nil
			}))
		if err != nil {
			c.log.Error("telemetry setting ignored", "signal", "metrics", "error", err)
		}
	}
	gauge("last_success_age", "s", "Age of the newest state of the workspace that the store holds.",
		func(s coordinator.Status) (float64, bool) { return age(s.LastSuccess), !s.LastSuccess.IsZero() })
	gauge("unsaved_steps", "{step}", "Tool steps that are lost if the pod dies now.",
		func(s coordinator.Status) (float64, bool) { return float64(s.UnsavedSteps), true })
	gauge("unsaved_age", "s", "Time since the first unsaved tool step began, or 0.",
		func(s coordinator.Status) (float64, bool) { return age(s.UnsavedSince), true })
	gauge("generation", "{generation}", "The newest generation that this sidecar stored or restored.",
		func(s coordinator.Status) (float64, bool) { return float64(s.Generation), true })
	gauge("consecutive_failures", "{attempt}", "Checkpoint attempts that have failed in a row.",
		func(s coordinator.Status) (float64, bool) { return float64(s.Failures), true })
	gauge("ready", "", "1 once the workspace is ready for the agent.",
		func(s coordinator.Status) (float64, bool) { return oneIf(s.State != coordinator.StateStarting), true })
	gauge("fenced", "", "1 if a newer pod has taken the run.",
		func(s coordinator.Status) (float64, bool) { return oneIf(s.Fenced), true })
	gauge("handed_over", "", "1 if this pod got all the work of the one before it, 0 if not; absent without a restore.",
		func(s coordinator.Status) (float64, bool) {
			return oneIf(s.HandedOver || s.Lacks != nil && !s.Lacks.LostWork()), s.RestoredFrom > 0 && s.Origin == ""
		})
}

func age(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return max(time.Since(t), 0).Seconds()
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
