package status

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/plain"
	"agent-sidecar/recovery"
	"agent-sidecar/telemetry"
)

// More rows than this would push the rest off the screen; the JSON has them all.
const maxRows = 10

// WriteText writes the document for a person at a terminal.
func (d Document) WriteText(w io.Writer) error {
	p := &page{now: d.Now}
	state := "ready"
	if !d.Ready {
		state = strings.TrimSuffix("NOT READY: "+d.NotReady, ": ")
	}
	run := ""
	if d.RunID != "" {
		run = ", run " + d.RunID
	}
	p.line(fmt.Sprintf("sidecar %s%s, up %s, %s", d.Version, run, p.since(d.Started), state))
	if r := d.Run; r.Wait != nil {
		p.heading(fmt.Sprintf("WAITING for %s more: %s", span(r.Wait.Until.Sub(d.Now)), r.Reason))
	} else if r.Cause != "" {
		p.heading(fmt.Sprintf("The run has %s: %s", r.State, r.Reason))
	}
	p.upstreams(d)
	p.requests(d)
	p.recoveries(d.Recoveries)
	p.checkpoints(d.Checkpoints)
	_, err := io.WriteString(w, p.text.String())
	return err
}

type page struct {
	now  time.Time
	text strings.Builder
}

func (p *page) upstreams(d Document) {
	p.heading("Upstreams")
	rows := [][]string{{"ROUTE", "HOST", "STATE", "SENDS", "FAILED", "LAST OK", "LAST FAILURE"}}
	for _, u := range d.Proxy.Upstreams {
		if u.Fallback {
			u.Host += " (fallback)"
		}
		failure := p.ago(u.LastFailure)
		if u.LastError != "" {
			failure += ": " + plain.Clip(u.LastError, 80)
		}
		rows = append(rows, []string{u.Route, u.Host, u.State, humanize.Comma(u.Sends), humanize.Comma(u.Failures), p.ago(u.LastSuccess), failure})
	}
	p.table(rows)
}

func (p *page) requests(d Document) {
	requests := d.Proxy.Requests
	if len(requests) == 0 {
		p.heading("Streams: none in flight")
		return
	}
	p.heading(fmt.Sprintf("Streams: %d in flight, %s buffered", len(requests), plain.Bytes(d.Proxy.BufferedBytes)))
	rows := [][]string{{"AGE", "ROUTE", "MODEL", "STATE", "RECOVERIES", "HELD", "TRACE"}}
	for _, r := range requests[:min(len(requests), maxRows)] {
		rows = append(rows, []string{p.since(r.Start), r.Route, r.Model, r.State, strconv.Itoa(r.Attempt), plain.Bytes(r.HeldBytes), r.TraceID})
	}
	p.table(rows)
	p.more(len(requests))
}

func (p *page) recoveries(recent []telemetry.Recovery) {
	if len(recent) == 0 {
		p.heading("Recent recoveries: none")
		return
	}
	p.heading("Recent recoveries, newest first")
	for _, r := range recent[:min(len(recent), maxRows)] {
		action := fmt.Sprintf("%s %d/%d, wait %s, request %s", r.Action, r.Attempt, r.MaxAttempts, r.Wait, cmp.Or(string(r.Outcome), "in flight"))
		if r.Action == recovery.GiveUp {
			action = fmt.Sprintf("GAVE UP at %d/%d, %s", r.Attempt, r.MaxAttempts, r.Reason)
		}
		if r.Injected {
			action += " (drill)"
		}
		ids := "trace " + r.TraceID
		if r.UpstreamRequestID != "" {
			ids += ", provider's id " + r.UpstreamRequestID
		}
		p.line(fmt.Sprintf("  %s: %s: %s", p.ago(r.Time), strings.TrimSpace(r.Upstream+" "+r.Model), action))
		p.line(fmt.Sprintf("      %s: %s", r.Cause, r.Error))
		p.line("      " + ids)
	}
	p.more(len(recent))
}

func (p *page) checkpoints(s *coordinator.Status) {
	if s == nil {
		p.heading("Checkpoints: off")
		return
	}
	p.heading("Checkpoints")
	state := fmt.Sprintf("%s; the agent is %s", s.State, s.Agent)
	if !s.NextDue.IsZero() && s.State == coordinator.StateIdle {
		state += "; the timer is due in " + span(s.NextDue.Sub(p.now))
	}
	if s.Fenced {
		state = "FENCED: a newer sidecar has taken this run, and nothing more is saved"
	}
	last := "none yet"
	if s.Generation > 0 {
		boundary := "clean"
		if s.Partial {
			boundary = "PARTIAL: some paths could not be read"
		} else if !s.Clean {
			boundary = "not clean"
		}
		last = fmt.Sprintf("number %d (%s, %s), current as of %s", s.Generation, s.Trigger, boundary, p.ago(s.LastSuccess))
	}
	loss := "no tool step"
	if s.UnsavedSteps > 0 {
		loss = fmt.Sprintf("%s, %s of work", plain.Count(s.UnsavedSteps, "tool step"), p.since(s.UnsavedSince))
	}
	rows := [][]string{{"Coordinator", state}, {"Last checkpoint", last}, {"A crash now loses", loss}}
	if s.Failures > 0 {
		rows = append(rows, []string{"FAILING", fmt.Sprintf("%d in a row: %s", s.Failures, s.LastError)})
	}
	switch {
	case s.Origin != "":
		rows = append(rows, []string{"Started from", "run " + s.Origin})
	case s.HandedOver:
		rows = append(rows, []string{"Before this start", fmt.Sprintf("handed over cleanly; restored checkpoint %d", s.RestoredFrom)})
	case s.RestoredFrom > 0:
		rows = append(rows, []string{"Before this start", fmt.Sprintf("did NOT hand over cleanly; restored checkpoint %d", s.RestoredFrom)})
	}
	p.table(rows)
	if lacks := s.Lacks.Lines(); len(lacks) > 0 {
		p.heading("What the restore lacks")
		for _, line := range lacks[:min(len(lacks), maxRows)] {
			p.line("  " + line)
		}
		p.more(len(lacks))
	}
}

// line and table are the only ways onto the page, and both escape: an agent chooses some of this text.
func (p *page) line(s string) { p.text.WriteString(plain.Line(s) + "\n") }

func (p *page) table(rows [][]string) {
	w := plain.Table(&p.text)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(plain.Line(cell), "-")
		}
		fmt.Fprintln(w, "  "+strings.Join(row, "\t"))
	}
	_ = w.Flush() // a strings.Builder takes everything
}

func (p *page) heading(s string) {
	p.line("")
	p.line(s)
}

func (p *page) more(total int) {
	if total > maxRows {
		p.line(fmt.Sprintf("  and %d more; --json lists all", total-maxRows))
	}
}

func (p *page) since(t time.Time) string { return span(p.now.Sub(t)) }

func (p *page) ago(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return p.since(t) + " ago"
}

func span(d time.Duration) string { return max(d, 0).Round(time.Second).String() }
