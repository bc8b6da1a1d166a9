package run

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/telemetry"
)

func shell(command string) string { return fmt.Sprintf(`{"command":%q}`, command) }

func TestWhatIsALoop(t *testing.T) {
	const never = 0
	test := shell("make test")
	only := func(n, at int, paths ...string) []string {
		if n == at {
			return paths
		}
		return nil
	}
	for _, c := range []struct {
		name string
		step func(n int) tool
		// at is the step after which the one alarm comes.
		at int
	}{
		{"the same call", func(int) tool { return tool{arguments: test} }, 10},
		{"a slow one", func(int) tool { return tool{arguments: shell("sleep 1; make test"), took: time.Minute} }, 10},
		{"a cycle of three", func(n int) tool { return tool{arguments: shell(fmt.Sprint("make ", n%3))} }, 30},
		{"worded anew", func(n int) tool {
			return tool{arguments: []string{`{"command":"ls","description":"List"}`, `{ "description": "Again", "command": "\u006cs" }`}[n%2]}
		}, 10},
		{"results that differ in their stamps", func(n int) tool {
			return tool{arguments: test, result: fmt.Sprintf(`"Chunk ID: %x\nWall time: 0.%[1]d seconds\nOutput:\nFAIL"`, n)}
		}, 10},
		{"a failure that says how long it took", func(n int) tool { return tool{arguments: test, result: fmt.Sprintf(`"1 failed in 0.%ds"`, n)} }, 10},
		{"only the first call writes", func(n int) tool { return tool{arguments: test, changes: only(n, 1, "a.out")} }, 10},
		{"a change starts the count again", func(n int) tool { return tool{arguments: test, changes: only(n, 10, "a.go")} }, 19},
		{"only the transcript grows", func(int) tool {
			return tool{arguments: test, changes: []string{checkpoint.ConversationRoot + "/s", ".claude/projects/p/s.jsonl", "/home/a/log"}}
		}, 10},
		{"beside a conversation that gets on", func(n int) tool {
			return tool{conversation: fmt.Sprint(n % 2), arguments: shell(fmt.Sprint(n % 2 * n))}
		}, 20},
		{"a sleep that is never reached", func(int) tool { return tool{arguments: shell("false && sleep 30")} }, 10},
		{"a file that speaks of sleep", func(int) tool {
			return tool{name: "Write", arguments: `{"content":"time.sleep(9)"}`, took: time.Second}
		}, 10},

		{"nine and another", func(n int) tool { return tool{arguments: shell(fmt.Sprint(n / 9))} }, never},
		{"spread over conversations", func(n int) tool { return tool{conversation: fmt.Sprint(n % 6), arguments: test} }, never},
		{"a workspace that changes", func(int) tool { return tool{arguments: test, changes: []string{"progress"}} }, never},
		{"polling whose result changes", func(n int) tool { return tool{arguments: test, result: fmt.Sprint(n / 5)} }, never},
		{"a sleep and a poll", func(int) tool { return tool{arguments: shell("sleep 30 && gh pr checks"), took: 32 * time.Second} }, never},
		{"a sleep and then a poll", func(n int) tool {
			return []tool{{arguments: `{"command":["bash","-lc","sleep 1m"]}`, took: time.Minute}, {arguments: test, took: time.Second}}[n%2]
		}, never},
		{"a shell loop that sleeps", func(int) tool { return tool{arguments: shell("until ready; do sleep 1; done"), took: time.Minute} }, never},
		{"a tool that waits", func(int) tool { return tool{name: "write_stdin", arguments: `{"chars":""}`, took: 5 * time.Second} }, never},
	} {
		t.Run(c.name, func(t *testing.T) {
			inBubble(t, Options{}, func(p *pod) {
				for n := 1; n <= 50; n++ {
					if err := p.step(c.step(n)); err != nil {
						p.t.Fatal(err)
					}
					if due := c.at != never && n >= c.at; due != (len(p.alarms) == 1) || len(p.alarms) > 1 {
						p.t.Fatalf("after step %d: %+v", n, p.alarms)
					}
				}
			})
		})
	}
}

func TestALoopIsCountedAcrossPodsAndCanEndTheRun(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		for range 6 {
			_ = p.step(tool{})
		}
		p = p.next(Options{StopOnLoop: true})
		for n := 7; n <= 13; n++ {
			if err := p.step(tool{}); (err != nil) != (n > 10) || err != nil && !strings.Contains(err.Error(), "--on-loop stop") {
				p.t.Errorf("step %d: %v", n, err)
			}
		}
		p.wantAlarms(telemetry.AlarmLoop)
	})
}

func TestWithoutAStoreALoopIsJudgedByItsCallsAlone(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		p = (&pod{t: p.t}).process(Options{})
		for n := range 25 {
			_ = p.step(tool{result: fmt.Sprint(n / 12)})
		}
		p.wantAlarms(telemetry.AlarmLoop, telemetry.AlarmLoop)
	})
}

func TestWhatAUserAsksForAgainIsNoLoop(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		for range 25 {
			c, err := p.release(tool{arguments: shell("make test")})
			p.must(errors.Join(err, p.ask(c)))
			p.save()
			p.must(p.say(c))
		}
		p.wantAlarms()
	})
}
