//go:build linux

package soak_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakewarp"
	"agent-sidecar/proxy"
)

const (
	maxSends = 4
	// private is in every prompt, answer and tool call, and must be in no log line.
	private = "geheim"
)

var protocols = []fakeagent.Protocol{
	fakeagent.Anthropic(), fakeagent.Chat(), fakeagent.Responses(), stored(), fakeagent.Gemini(), fakewarp.MultiAgent(),
	fakeagent.Invoke(), fakeagent.Converse(), unstreamed(), plainEvents(),
}

// fault is how one send goes wrong.
type fault string

const (
	reset    fault = "reset"
	earlyEOF fault = "early EOF"
	stall    fault = "stall"
	overload fault = "error in the stream"
	garbled  fault = "garbage in the stream"
	refuse   fault = "503"
	drop     fault = "no response"
	reject   fault = "400" // which is final
)

type manner string

const (
	reads       manner = "reads"
	readsSlowly manner = "reads slowly"
	hangsUp     manner = "hangs up"
)

// testCase is one request: its answer, and what goes wrong on the way.
type testCase struct {
	number   int
	protocol fakeagent.Protocol
	route    route
	h2c      bool // between the agent and the sidecar
	agent    manner

	reasoning, text string
	calls           []fakeagent.Call // without ids
	paced           bool
	faults          []fault   // of the first sends
	places          []float64 // how far into its answer each fault comes, from 0 to 1
	sequels         [maxSends]sequel
	ending          ending
	patience        float64 // of an agent that hangs up, from 0 to 1
}

// newCase depends on nothing but its arguments, so the agent and the model each make their own.
func newCase(seed uint64, number int) testCase {
	r := rand.New(rand.NewPCG(seed, uint64(number)))
	c := testCase{
		number: number, protocol: pick(r, protocols...), route: pick(r, routes()...), h2c: r.IntN(2) == 0,
		agent: reads, ending: proper, paced: r.IntN(4) == 0, patience: r.Float64(),
	}
	wordLength := 1
	switch n := r.IntN(100); {
	case n < 2:
		c.agent, wordLength = readsSlowly, 500
	case n < 8:
		c.agent = hangsUp
	}

	if c.protocol.Name == storedName { // long enough for a full run to fill what the sidecar keeps of them
		wordLength = max(wordLength, 50)
	}

	c.text = words(r, 1+r.IntN(30), wordLength) + " in all."
	if c.protocol.Name != plainEventsName {
		if r.IntN(3) == 0 && c.protocol.Name != unstreamedName {
			c.reasoning = words(r, 1+r.IntN(5), 1)
		}
		for i := range pick(r, 0, 0, 1, 2) {
			c.calls = append(c.calls, fakeagent.Call{Name: fmt.Sprint("tool_", i), Arguments: fmt.Sprintf(`{"path":"%s-%x","line":%d}`, private, r.Uint32(), i)})
		}
		if len(c.calls) > 0 && r.IntN(3) == 0 {
			c.text = ""
		}
	}

	if r.IntN(4) == 0 {
		for range pick(r, 1, 1, 1, 1, 1, 1, 2, 2, 3, 5) {
			c.faults = append(c.faults, pick(r, reset, reset, reset, reset, earlyEOF, earlyEOF, overload, garbled, refuse, drop, stall))
			c.places = append(c.places, r.Float64())
		}
		if r.IntN(20) == 0 {
			c.faults = []fault{reject}
		}
	}
	for i := range c.sequels {
		c.sequels[i] = pick(r, obeys, pick(r, apologises, shouts, restarts, omitsQuote, skipsAhead, rewords, givesUp))
	}
	odd := pick(r, brokenOff, closedEarly, noFinishReason, finishOnAll)
	if r.IntN(3) == 0 && odd.fits(c.protocol.Name) {
		c.ending = odd
	}
	return c
}

func pick[T any](r *rand.Rand, among ...T) T { return among[r.IntN(len(among))] }

// words returns text that never repeats itself, with escapes and runes of every width.
func words(r *rand.Rand, count, length int) string {
	var text strings.Builder
	text.WriteString(private)
	for range count {
		text.WriteString(pick(r, " ", " ", " ", ", ", ". ", "\n\n "))
		for range length {
			text.WriteString(pick(r, "", "", "ß", "語", "🙂", `"`, `\`))
			text.WriteString(strconv.FormatUint(uint64(r.Uint32()), 16))
		}
	}
	return text.String()
}

func (c testCase) String() string {
	return fmt.Sprintf("request %d (%s on route %s, faults %q, sequels %q, ending %q, agent %s, h2c %t)",
		c.number, c.protocol.Name, c.route.name, c.faults, c.sequels, c.ending, c.agent, c.h2c)
}

type outcome string

const (
	whole     outcome = "whole"
	recovered outcome = "recovered"
	failed    outcome = "explicit error"
	rejected  outcome = "relayed 400"
	hungUp    outcome = "hung up"
)

// judge returns an error unless the agent got the whole answer, or an explicit error that was due.
func (c testCase) judge(got reply, played play) (outcome, error) {
	sends := played.sends
	if got.hungUp {
		return hungUp, nil
	}
	if got.status != http.StatusOK {
		// A restart can cut the body of the upstream's own error.
		if got.status < http.StatusBadRequest || (got.err != nil || got.body == "") && !c.route.restarts {
			return failed, errors.New("neither an answer nor an error")
		}
		if got.status == http.StatusBadRequest {
			return rejected, c.mayFail(got, played)
		}
		return failed, c.mayFail(got, played)
	}

	answer, err := c.protocol.Read(c.ending.tidy(got.body))
	_, inStream := errors.AsType[*fakeagent.Failure](err)
	// After a keep-alive a 400 has to go in the stream. Warp's client is left to
	// send again and meet it, by a stream that closes with no event.
	closed := c.native() && errors.Is(err, fakeagent.ErrShort) && answer.ID == ""
	if slices.Contains(c.faults, reject) && got.err == nil && answer.KeepAlives > 0 && answer.Text == "" && len(answer.Calls) == 0 && (inStream || closed) {
		got.status = http.StatusBadRequest
		return rejected, c.mayFail(got, played)
	}
	// Under a 200 that is already out, an error in place of a JSON answer is followed by an abort.
	if c.protocol.Name == unstreamedName && got.err != nil && strings.HasPrefix(strings.TrimSpace(got.body), `{"error":`) {
		return failed, c.mayFail(got, played)
	}
	// Plain events have no error of their own, so the connection is aborted.
	if inStream && got.err == nil || got.err != nil && c.protocol.Name == plainEventsName {
		if !strings.HasPrefix(c.text, answer.Text) || len(answer.Calls) > 0 {
			return failed, fmt.Errorf("before its error the agent got %.300q and the calls %v", answer.Text, answer.Calls)
		}
		return failed, c.mayFail(got, played)
	}

	if c.native() && sends > 1 && c.reasoning != "" && strings.ReplaceAll(answer.Reasoning, c.reasoning, "") == "" {
		// The resume is a new turn of the server's, which thinks again and begins a new message.
		answer.Reasoning = answer.Reasoning[:min(len(answer.Reasoning), len(c.reasoning))]
	}
	sameCall := func(a, b fakeagent.Call) bool { return a.Name == b.Name && a.Arguments == b.Arguments }
	switch err = errors.Join(got.err, err); {
	case err != nil:
		return failed, err
	case answer.Text != c.text || answer.TextBlocks > 1 && !c.native():
		return whole, fmt.Errorf("the text is %.600q in %d blocks, want %.600q", answer.Text, answer.TextBlocks, c.text)
	case !slices.EqualFunc(answer.Calls, c.calls, sameCall):
		return whole, fmt.Errorf("the calls are %v, want %v", answer.Calls, c.calls)
	case answer.Reasoning != c.reasoning:
		return whole, fmt.Errorf("the reasoning is %q, want %q", answer.Reasoning, c.reasoning)
	case sends > 1:
		return recovered, nil
	}
	return whole, nil
}

// native reports whether the protocol resumes by a request of its own.
func (c testCase) native() bool { return c.protocol.Name == string(proxy.ProtocolMultiAgent) }

// mayFail keeps a sidecar that gives up too soon from passing.
func (c testCase) mayFail(got reply, played play) error {
	sends := played.sends
	switch final := slices.Contains(c.faults, reject); {
	case final && got.status == http.StatusBadRequest && (sends == 1 || c.route.restarts):
		return nil
	// Restarts spend attempts that no upstream sees.
	case c.route.restarts && got.status != http.StatusBadRequest:
		return nil
	// One attempt is to spare, for a machine so busy that a healthy stream stalls.
	case final || sends != maxSends || played.spoilt < maxSends-1:
		return fmt.Errorf("the sidecar gave up after %d sends", sends)
	}
	return nil
}
