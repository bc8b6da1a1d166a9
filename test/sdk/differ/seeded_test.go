package differ_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/test/sdk/clients"
)

// dice makes one script from a seed.
type dice struct {
	*rand.Rand
	longest time.Duration // of any one wait
	answer  answer
	when    timing
	unary   bool
}

// The last turn of a script is healthy, unless it is one of these.
const (
	faulty = iota
	odd
)

// seededScript returns up to five faults, and then a healthy answer or one more fault for ever.
func seededScript(seed int, longest time.Duration) script {
	d := dice{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), longest: longest}
	d.answer = pick(d, justText, thoughtful, working, twoCalls)
	d.unary = d.IntN(5) == 0
	ending := d.IntN(4)
	d.when = d.timing(longest)
	if ending == odd { // ten seconds without content after a finish reason are an ending
		d.when = d.timing(min(longest, 9*time.Second))
	}
	s := script{name: fmt.Sprint("seed ", seed), answer: d.answer, Settings: clients.Settings{
		Retries: pick(d, 0, 2, 2, 5), Timeout: pick(d, 0, 0, 20, 3600), Unary: d.unary,
	}}
	for range pick(d, 0, 1, 1, 2, 2, 3, 5) {
		s.turns = append(s.turns, d.fault())
	}
	if len(s.turns) == 1 && d.IntN(3) == 0 {
		s.turns[0], s.outage = refuse(503), d.wait()
	}
	last := d.answer.play(d.when).after(d.rareWait())
	switch ending {
	case faulty:
		last = d.fault()
	case odd:
		last = pick(d, oddities...)(last)
	}
	s.turns = append(s.turns, last)
	return s
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// wait lies on either side of each limit that the sidecar or a client has, and never on one.
func (d dice) wait() time.Duration {
	waits := []time.Duration{1, 3, 7, 11, 25, 45, 90, 200}
	waits = slices.DeleteFunc(waits, func(seconds time.Duration) bool { return seconds*time.Second > d.longest })
	return pick(d, waits...) * time.Second
}

func (d dice) rareWait() time.Duration { return pick(d, 0, 0, 0, d.wait()) }

func (d dice) timing(longest time.Duration) timing {
	d.longest = longest
	return pick(d, timing{}, timing{}, timing{Pace: d.wait() / 40}, timing{Pings: d.wait()}, timing{Thinking: d.wait()}, timing{Between: d.wait()})
}

func (d dice) fault() turn {
	if d.IntN(2) == 0 {
		return d.refusal().after(d.rareWait())
	}
	healthy := d.answer.play(d.when)
	if d.unary {
		return pick(d, drop().after(d.rareWait()), healthy.cutAt(d.IntN(200), pick(d, fm.Reset, fm.EOF)))
	}
	switch d.IntN(5) {
	case 0:
		return pick(d, drop(), drop().after(d.wait()))
	case 1:
		overloaded := healthy.cutAfter(d.marker(), fm.Overload)
		return pick(d, overloaded, overloaded, overloaded.final())
	case 2:
		if d.longest > time.Minute { // it takes minutes to tell a stall
			return healthy.cutAfter(d.marker(), fm.Stall)
		}
	}
	// Streams are 1 to 9 kB long.
	return healthy.cutAt(d.IntN(pick(d, 300, 2000, 6000)), pick(d, fm.Reset, fm.EOF))
}

func (d dice) refusal() turn {
	passing := refuse(pick(d, 408, 409, 429, 429, 500, 502, 503, 503, 529))
	wait := d.wait()
	return pick(d, passing, passing, passing,
		passing.header("Retry-After", fmt.Sprint(wait.Seconds())),
		passing.header("Retry-After", fmt.Sprint(wait.Seconds())),
		passing.header("Retry-After-Ms", fmt.Sprint(wait.Milliseconds())),
		passing.header("X-Should-Retry", "false"),
		refuse(400).header("X-Should-Retry", "true"),
		refuse(pick(d, 400, 401, 403, 404, 413, 422)),
		spentQuota(), gatewayPage())
}

// marker returns a word of the answer.
func (d dice) marker() string {
	words := strings.Fields(strings.NewReplacer(",", " ", ".", " ").Replace(d.answer.reasoning + " " + d.answer.text))
	if len(d.answer.calls) > 0 {
		words = append(words, "a.go")
	}
	return pick(d, words...)
}
