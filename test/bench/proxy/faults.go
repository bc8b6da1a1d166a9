package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	fm "agent-sidecar/internal/testkit/fakemodel"
)

const (
	answerStart = "The totals are rounded twice, once for each line"
	answerText  = answerStart + " and once at the end, so cents drift."
	arguments   = `{"path":"ledger.go","text":"return round(sum)"}`
)

// fault is the turns that the model plays before it answers well.
type fault struct {
	name  string
	turns []fm.Turn
}

func faults() []fault {
	one := func(name string, turn fm.Turn) fault { return fault{name, []fm.Turn{turn}} }
	inCall := func(f fm.Fault) fm.Turn { return fm.Say(answerText).Call("write", arguments).CutAfter("ledger", f) }
	return []fault{
		{"None", nil},
		one("503", fm.Refuse(http.StatusServiceUnavailable)),
		one("429 with Retry-After", fm.Refuse(http.StatusTooManyRequests).Header("Retry-After", "1")),
		one("Reset before the headers", fm.Drop()),
		one("Reset before any content", fm.Fail(fm.Reset)),
		one("Overload event before any content", fm.Fail(fm.Overload)),
		one("Reset in reasoning", fm.Think("Look at the ledger first.").Then(fm.Reset)),
		one("Reset in text", fm.Say(answerStart).Then(fm.Reset)),
		one("Overload event in text", fm.Say(answerStart).Then(fm.Overload)),
		one("Clean but early end in text", fm.Say(answerStart).Then(fm.EOF)),
		one("Reset in a tool call", inCall(fm.Reset)),
		one("Clean but early end in a tool call", inCall(fm.EOF)),
		{"Reset in text, then 503", []fm.Turn{fm.Say(answerStart).Then(fm.Reset), fm.Refuse(http.StatusServiceUnavailable)}},
	}
}

// playFaults shows what an agent that does not retry gets through each peer.
func (b *bench) playFaults(ctx context.Context, _ scenario, peers []peer) error {
	var model atomic.Pointer[fm.Model]
	server, err := fm.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { model.Load().ServeHTTP(w, r) }))
	if err != nil {
		return err
	}
	defer server.Close()

	all := faults()
	rows, heading := make([]string, len(all)), "| Fault |"
	for _, p := range peers {
		proc, err := start(ctx, p, site{upstream: server.Address(), protocol: b.wire}, b.dir)
		if err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		heading += fmt.Sprintf(" %s %s |", p.name, p.version)
		for i, f := range all {
			turns := append(slices.Clone(f.turns), fm.Say(answerText).Call("write", arguments).Resuming())
			for i := range turns {
				turns[i] = turns[i].Paced(5 * time.Millisecond)
			}
			model.Store(fm.Script(turns...))
			rows[i] += " " + b.outcome(ctx, proc.address) + " |"
		}
		if err := proc.stop(context.Cause(ctx)); err != nil {
			return err
		}
	}
	fmt.Printf("\n%s\n|---|%s\n", heading, strings.Repeat("---|", len(peers)))
	for i, f := range all {
		fmt.Printf("| %s |%s\n", f.name, rows[i])
	}
	return nil
}

// outcome reads an answer as leniently as an SDK's plain stream does.
func (b *bench) outcome(ctx context.Context, address string) string {
	const failed = "error"
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+b.wire.path, strings.NewReader(b.wire.conversation(1)))
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Authorization", "Bearer "+clientKey)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return failed
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		return failed
	}
	var text, call string
	for line := range strings.Lines(string(body)) {
		event := gjson.Parse(strings.TrimPrefix(line, "data:"))
		if event.Get("error").Exists() {
			return failed
		}
		text += event.Get("delta.text").Str + event.Get("choices.0.delta.content").Str
		call += event.Get("delta.partial_json").Str + event.Get("choices.0.delta.tool_calls.0.function.arguments").Str
	}
	if text != answerText || call != arguments {
		return "wrong, with no error"
	}
	return "whole"
}
