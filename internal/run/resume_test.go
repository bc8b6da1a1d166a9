package run

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

// work makes whole steps of 100 tokens until it has made n or is refused, and returns how many it made.
func (p *pod) work(n int) (made int) {
	for made < n && p.step(tool{tokens: 100, arguments: shell(time.Now().String())}) == nil {
		made++
	}
	return made
}

func (p *pod) wantNote(parts ...string) {
	p.t.Helper()
	for _, part := range parts {
		if absent, ok := strings.CutPrefix(part, "!"); ok == strings.Contains(p.note, absent) {
			p.t.Errorf("want %q of the note:\n%s", part, p.note)
		}
	}
}

func TestAStartReadsNoMoreAfterManySteps(t *testing.T) {
	for _, steps := range []int{100, 2000} {
		inBubble(t, Options{}, func(p *pod) {
			p.work(steps)
			time.Sleep(time.Second)
			before := p.reads
			p = p.next(Options{})
			if reads, size := p.reads-before, len(stateText(&p.state)); reads > 8 || size > 4<<10 || p.Totals().Tokens.Total() != int64(100*steps) {
				p.t.Errorf("after %d steps it read %d objects, for a state of %d bytes with %+v", steps, reads, size, p.Totals())
			}
		})
	}
}

func TestAJournalThatCannotBeReadIsNotAnEmptyOne(t *testing.T) {
	limit := Options{Limits: Limits{Tokens: 500}}
	inBubble(t, limit, func(p *pod) {
		p.work(2)
		time.Sleep(time.Second)
		p.listing = errors.New("access denied")
		if err := p.process(limit).resume(coordinator.StartRestored); !errors.Is(err, p.listing) {
			p.t.Errorf("under a limit: %v", err)
		}
		p = p.next(Options{})
		p.wantNote("may be incomplete")
		p.wantAlarms(telemetry.AlarmJournalDamaged)
		p.work(1)

		p.listing = nil
		if made := p.next(limit).work(9); made != 2 {
			p.t.Errorf("%d more steps were made, want 2", made)
		}
	})
}

func TestALimitHoldsWhenAPodsJournalIsGone(t *testing.T) {
	for _, c := range []struct {
		name    string
		limits  Limits
		lost    uint64
		orderly bool
		made    int
		damage  string
	}{
		{"the first pod's, by steps", Limits{Steps: 12}, 1, true, 4, "lacks steps 1-4"},
		{"the first pod's, by tokens", Limits{Tokens: 1200}, 1, true, 4, "lacks steps 1-4"},
		{"the last pod's, by steps", Limits{Steps: 12}, 2, true, 4, "lacks steps 5-8"},
		{"that of a pod that died, by its generation", Limits{Tokens: 1200}, 2, false, 4, "lacks steps 5-8"},
		{"that of a pod that went on after its generation", Limits{Tokens: 1200}, 2, true, 0, "lacks steps 5-8"},
	} {
		t.Run(c.name, func(t *testing.T) {
			opts := Options{Limits: c.limits}
			inBubble(t, opts, func(p *pod) {
				p.work(4)
				p = p.next(opts)
				if p.work(4); c.orderly {
					p.stop()
				}
				time.Sleep(time.Second)
				p.drop(c.lost)
				foreseen := p.history()
				foreseen.foresee(checkpoint.Generation{Number: p.generation, Steps: &p.steps})

				p = p.next(opts)
				if made := p.work(20); made != c.made || p.Halted() == nil {
					p.t.Errorf("%d more steps were made, want %d: %v", made, c.made, p.Halted())
				}
				for _, h := range []*History{foreseen, p.history()} {
					if !strings.HasSuffix(h.Damage(), c.damage) {
						p.t.Errorf("the damage is %q, want %q", h.Damage(), c.damage)
					}
				}
			})
		})
	}
}

func TestEveryConversationThatDiedInAToolIsInterrupted(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		for n := range 1100 {
			_, err := p.release(tool{conversation: fmt.Sprint(n)})
			p.must(err)
		}
		p.save()
		if next := p.next(Options{}); len(p.steps.Held) != 0 || len(next.alarms) != 1+1100 { // the first is of the death itself
			p.t.Errorf("steps %v are stored as finished, and %d calls are interrupted", p.steps.Held, len(next.alarms))
		}
	})
}

func TestAFencedPodsCallIsRefusedOrShown(t *testing.T) {
	inBubble(t, Options{}, func(old *pod) {
		p := old.successor(Options{})
		if _, err := old.release(tool{name: "Deploy"}); !errors.Is(err, checkpoint.ErrFenced) || len(p.history().Steps) != 0 {
			p.t.Errorf("with a store that is well: %v, and %d steps", err, len(p.history().Steps))
		}

		old.setDelay(time.Second)
		_, err := old.release(tool{name: "Deploy"})
		p.must(err)
		time.Sleep(time.Minute)
		p.setDelay(0)
		p.work(2)
		var got []string
		for _, step := range p.history().Steps {
			got = append(got, fmt.Sprint(step.Number, " ", step.Tools[0].Name, " ", step.Interrupted))
		}
		if want := []string{"1 Bash ", "2 Deploy undone", "2 Bash "}; !slices.Equal(got, want) {
			p.t.Errorf("with a slow one, the steps are %q; want %q", got, want)
		}
	})
}

func TestTheNoteAgreesWithACommitThatLandedLate(t *testing.T) {
	inBubble(t, Options{}, func(old *pod) {
		old.work(1)
		c, err := old.release(tool{})
		old.must(errors.Join(err, old.ask(c)))
		time.Sleep(time.Second)
		second := old.successor(Options{})
		second.wantNote("Step 2", "were undone")
		old.save("file")

		third := second.next(Options{})
		third.wantNote("!Step 2")
		if step := third.history().Step(2); step.Interrupted != "" || step.Generation != old.generation {
			third.t.Errorf("the history has %+v", step.Step)
		}
	})
}

func TestARestoreOfAnOlderGenerationNamesTheCallsThatItLacks(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		p.work(1)
		generation, steps := p.generation, p.steps
		p.work(15)
		p.generation, p.steps = generation, steps
		p = p.next(Options{})
		p.wantNote("!Step 1:", "Step 2: Bash (call call_2)", "Step 16:", "It did run to its end")
	})
}

func TestAStepThatWasReadInItsToolStaysUnfinishedThroughARestart(t *testing.T) {
	for name, journalLost := range map[string]bool{"with its release": false, "by its generation alone": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, Options{}, func(p *pod) {
				if time.Sleep(time.Second); journalLost {
					p.setFate(func() (bool, error) { return false, errors.New("down") })
				}
				_, err := p.release(tool{})
				p.must(err)
				p.save("half")
				p.kill()
				p.setFate(nil)
				p = p.restart(Options{})
				if p.save(); len(p.steps.Held) != 0 || !slices.Equal(p.steps.Running, []int{1}) || p.steps.BusySince.IsZero() {
					p.t.Errorf("the next generation has %+v", p.steps)
				}
				if step := p.next(Options{}).history().Step(1); step.Interrupted != Partial {
					p.t.Errorf("got %+v", step.Step)
				}
			})
		})
	}
}

func TestStepsThatAreMadeBeforeTheJournalCanBeReadFollowItsOwn(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		p.work(2)
		c, err := p.release(tool{})
		p.must(err)
		p.kill()

		p = p.process(Options{})
		p.Restarted(coordinator.Startup{Start: time.Now()})
		for _, id := range []string{"early_1", "early_2"} {
			p.must(errors.Join(p.ask(c), p.answer(c, "", proxy.ToolCall{ID: id})))
		}
		p.must(errors.Join(p.resume(coordinator.StartKept), p.ask(c)))
		if p.save(); p.steps.Held.String() != "1-5" || p.history().Step(5).Tools[0].ID != "early_2" {
			p.t.Errorf("the generation has %+v", p.steps)
		}
	})
}
