package run

import (
	"fmt"
	"strings"
	"testing"

	"agent-sidecar/telemetry"
)

func TestADeathIsAnAlarmOnlyIfItLostWorkOrACall(t *testing.T) {
	for want, before := range map[string]func(*pod){
		"": func(*pod) {},
		"call_interrupted: Bash (step 2) may have run": func(p *pod) { _, _ = p.release(tool{}) },
		"work_lost: the file changes of 1 finished step may be lost": func(p *pod) {
			talk, _ := p.release(tool{})
			p.must(p.ask(talk))
			p.sync(p.t.Context())
		},
	} {
		inBubble(t, Options{}, func(p *pod) {
			p.must(p.step(tool{}))
			before(p)
			var got string
			// The second pod dies too, before its agent has done anything.
			for range 2 {
				p = p.next(Options{})
				for _, a := range p.alarms {
					if said, _, _ := strings.Cut(a.Detail, ";"); a.Kind == telemetry.AlarmPodDied {
						got += a.Cause + ": " + said
					}
				}
			}
			if got != want {
				p.t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestTheTrailHasTheLastStepsOfAllPods(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		for n := range 25 {
			if p.must(p.step(tool{result: fmt.Sprint(n)})); n == 20 {
				p = p.next(Options{})
			}
		}
		if steps := read(p.Recorder, (*State).standing).Steps; len(steps) != 10 || steps[0].Number != 16 || steps[9].Outcome != telemetry.StepFinished {
			p.t.Errorf("got %+v", steps)
		}
	})
}
