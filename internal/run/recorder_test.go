package run

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/run/price"
	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
	"agent-sidecar/telemetry"
)

func wantRefusal(t *testing.T, err error, says string) {
	t.Helper()
	if f, ok := errors.AsType[recovery.Failure](err); !ok || f.Recoverable || !strings.Contains(f.Message, says) {
		t.Errorf("got %v, want a final error with %q", err, says)
	}
}

func TestLimitsCountAcrossPods(t *testing.T) {
	// Each step has 100,000 tokens, which cost $0.03.
	for flag, limits := range map[string]Limits{"--max-run-steps": {Steps: 10}, "--max-run-tokens": {Tokens: 1e6}, "--max-run-cost": {Cost: 0.3}} {
		inBubble(t, Options{Limits: limits}, func(p *pod) {
			for n := 1; n <= 10; n++ {
				if n == 5 {
					p = p.next(Options{Limits: limits})
				}
				if err := p.step(tool{tokens: 1e5, result: fmt.Sprint(n)}); err != nil || len(p.alarms) != min(n/8, 1)+n/10 {
					p.t.Fatalf("%s, step %d: %v, %+v", flag, n, err, p.alarms)
				}
			}
			for range 3 {
				wantRefusal(p.t, p.bill(proxy.Request{Side: true}), flag)
			}
			p.wantAlarms(telemetry.AlarmLimitNear, telemetry.AlarmLimitReached)
			wantRefusal(p.t, p.next(Options{Limits: limits}).bill(proxy.Request{}), flag)
			if err := p.next(Options{}).bill(proxy.Request{}); err != nil {
				p.t.Errorf("without the limit: %v", err)
			}
		})
	}
}

func TestParallelAnswersCannotPassTheLimitOfSteps(t *testing.T) {
	inBubble(t, Options{Limits: Limits{Steps: 1}}, func(p *pod) {
		first, second := newTalk("1", "", ""), newTalk("2", "", "")
		p.must(errors.Join(p.ask(first), p.ask(second), p.answer(first, "", proxy.ToolCall{})))
		wantRefusal(p.t, p.answer(second, "", proxy.ToolCall{}), "--max-run-steps")
	})
}

func TestACostLimitNeedsAPrice(t *testing.T) {
	limit := Options{Limits: Limits{Cost: 1}}
	some := proxy.Usage{Input: 1e5}
	inBubble(t, limit, func(p *pod) {
		wantRefusal(p.t, p.bill(proxy.Request{Model: "house", Protocol: proxy.ProtocolAnthropic}), `"house"`)
		p.wantAlarms(telemetry.AlarmPriceUnknown)
	})
	inBubble(t, limit, func(p *pod) {
		chat := proxy.Request{Model: "house", Protocol: proxy.ProtocolChat}
		// The first answer states its cost, the second names a known model, and the third does neither.
		if err := errors.Join(p.bill(chat, using(proxy.Usage{Input: 1e5, CostUSD: 0.1, Priced: true})),
			p.bill(chat, proxy.Attempt{Model: model, Usage: some}), p.bill(chat, using(some))); err != nil {
			p.t.Fatal(err)
		}
		wantRefusal(p.t, p.bill(chat), `"house"`)

		limit.Prices = &price.List{Overrides: []price.Override{{Model: "house", Rates: price.Rates{Input: 1}}}}
		if p = p.next(limit); p.bill(chat) != nil || math.Abs(p.Totals().Priced-0.5) > 1e-9 {
			p.t.Errorf("with a price: %v, %+v", p.Halted(), p.Totals())
		}
	})
}

func TestEveryAttemptIsBilledOnce(t *testing.T) {
	cut := proxy.Attempt{Failure: &recovery.Failure{Cause: recovery.CauseReset}, Usage: proxy.Usage{Input: 150_000, Output: 1000, Estimated: true}}
	whole := proxy.Usage{Input: 100_000, Output: 2000}
	for _, c := range []struct {
		name          string
		attempts      []proxy.Attempt
		tokens        int64
		total, wasted float64
	}{
		// Their sum would be in the dearer tier for long contexts.
		{"a retry", []proxy.Attempt{cut, using(whole)}, 253_000, 0.465 + 0.33, 0.465},
		{"a cursor corrects the estimate", []proxy.Attempt{cut, {Method: proxy.MethodCursor, Usage: whole}}, 102_000, 0.33, 0},
		{"a cursor that has no count", []proxy.Attempt{cut, {Method: proxy.MethodCursor}}, 151_000, 0.465, 0},
		{"a refusal", []proxy.Attempt{{Failure: cut.Failure}, using(whole)}, 102_000, 0.33, 0},
		{"the provider's own figure", []proxy.Attempt{using(proxy.Usage{Input: 10, CostUSD: 7, Priced: true})}, 10, 7, 0},
	} {
		inBubble(t, Options{}, func(p *pod) {
			_ = p.bill(proxy.Request{}, c.attempts...)
			got, told := p.next(Options{}).Totals(), p.ended
			if off := math.Abs(got.Priced-c.total) + math.Abs(told.Extra.CostUSD-c.wasted) + math.Abs(told.Usage.CostUSD+c.wasted-c.total); off > 1e-9 ||
				got.Tokens.Total() != c.tokens || !told.Usage.Priced {
				p.t.Errorf("%s: stored %+v, and told of %+v and %+v", c.name, got, told.Usage, told.Extra)
			}
		})
	}
}

func TestTheNextPodIsToldOfAnInterruptedCallAndOfItsRepeat(t *testing.T) {
	keep := Options{Arguments: ArgumentsAlways}
	inBubble(t, keep, func(p *pod) {
		_ = p.step(tool{arguments: shell("make")})
		_, _ = p.release(tool{arguments: `{"command":"./deploy\u001b","description":"Deploy"}`})
		p = p.next(keep)
		for _, part := range []string{`Step 2: Bash (call call_2) with the arguments {"command":"./deploy`, "were undone", "Before you repeat", "may be incomplete"} {
			if !strings.Contains(p.note, part) || strings.Contains(p.note, `"make"`) {
				p.t.Errorf("%q is not in the note, or too much is:\n%s", part, p.note)
			}
		}
		_ = p.step(tool{arguments: shell("make")})
		p.wantAlarms(telemetry.AlarmPodDied, telemetry.AlarmCallInterrupted)

		p.stop()
		if p = p.next(keep); p.note != "" {
			p.t.Errorf("after an orderly stop: %s", p.note)
		}
		for range 2 {
			_ = p.step(tool{arguments: `{"description":"Deploy at last","command":"./deploy\u001b"}`})
		}
		p.wantAlarms(telemetry.AlarmCallRepeated)
	})
}

func TestArgumentsAreKeptOnlyWhereTheyExposeNothingNew(t *testing.T) {
	for _, c := range []struct {
		arguments  Arguments
		transcript []string
		kept       bool
	}{{ArgumentsWithTranscript, []string{"data/sessions.jsonl"}, false}, {ArgumentsWithTranscript, []string{".claude/projects/p/s.jsonl"}, true}, {ArgumentsNever, []string{".claude/projects/p/s.jsonl"}, false}} {
		inBubble(t, Options{Arguments: c.arguments, Command: []string{"agent", "the-prompt"}}, func(p *pod) {
			_ = p.step(tool{changes: c.transcript})
			_ = p.step(tool{arguments: shell("login hunter2 " + strings.Repeat("é", 2000) + " the-end"), result: "the-result"})
			p.stop()
			stored := []byte(p.text())
			if bytes.Contains(stored, []byte("hunter2")) != c.kept || bytes.Contains(stored, []byte(`"the-`)) || bytes.Contains(stored, []byte("the-end")) {
				p.t.Errorf("%+v: %s", c, stored)
			}
		})
	}
}

func TestAStepWaitsForTheStoreButNotForLong(t *testing.T) {
	for delay, want := range map[time.Duration][2]time.Duration{100 * time.Millisecond: {100 * time.Millisecond, 100 * time.Millisecond}, time.Hour: {maxWriteWait, 0}} {
		inBubble(t, Options{}, func(p *pod) {
			time.Sleep(time.Second)
			p.setDelay(delay)
			for _, want := range want {
				time.Sleep(time.Second)
				start := time.Now().Add(time.Millisecond)
				if _, err := p.release(tool{}); err != nil || time.Since(start) != want {
					p.t.Errorf("with writes of %v, a step waited %v: %v", delay, time.Since(start), err)
				}
			}
		})
	}
}
