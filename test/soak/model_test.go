//go:build linux

package soak_test

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	fm "agent-sidecar/internal/testkit/fakemodel"
)

// caseHeader carries a request's number through every send.
const caseHeader = "X-Soak-Case"

// model plays each case's faults, and then its answer. All upstreams share it.
type model struct {
	seed    uint64
	mu      sync.Mutex
	plays   []play // by case
	playing atomic.Int64
	fake    *fm.Model
}

// play is what the model has done with one case.
type play struct {
	sends int
	// spoilt sends had a fault, or a continuation that cannot be joined.
	spoilt int
	// last is how it took the last continuation message, if it got one, and imperfect how many it did not obey.
	last      sequel
	imperfect int
}

func (m *model) played(number int) play {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.plays[number]
}

// note records a send, and returns its number from 0 and how the model takes it.
func (m *model) note(c testCase, said, repeat string) (send int, manner sequel) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := &m.plays[c.number]
	send, manner = p.sends, obeys
	if p.sends++; repeat != "" {
		manner = c.sequels[send%maxSends]
		p.last = manner
	}
	if manner != obeys {
		p.imperfect++
	}
	if send < len(c.faults) || !manner.fits(said, repeat) {
		p.spoilt++
	}
	return send, manner
}

func newModel(seed uint64, cases int) *model {
	m := &model{seed: seed, plays: make([]play, cases)}
	m.fake = fm.Forgetful(m.turn)
	return m
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.playing.Add(1)
	defer m.playing.Add(-1)
	m.fake.ServeHTTP(w, r)
}

func (m *model) turn(req fm.Request) fm.Turn {
	number, err := strconv.Atoi(req.Header.Get(caseHeader))
	if err != nil {
		return fm.Refuse(http.StatusTeapot)
	}
	c := newCase(m.seed, number)
	said, repeat := req.Said()
	send, manner := m.note(c, said, repeat)
	if repeat != "" {
		c.text = manner.text(c.text, req)
	}
	if manner == givesUp {
		c.calls = nil
	}
	turn, size := c.answer(req)
	if repeat == "" {
		turn = turn.Resuming()
	}
	if send >= len(c.faults) {
		return c.ending.of(turn, c.protocol.Name)
	}

	f, at := c.faults[send], int(c.places[send]*float64(size))
	switch {
	case f == refuse:
		return fm.Refuse(http.StatusServiceUnavailable)
	case f == reject:
		return fm.Refuse(http.StatusBadRequest)
	case f == drop:
		return fm.Drop()
	case f == reset && c.ending == finishOnAll:
		return c.ending.of(turn, c.protocol.Name).CutAt(at, fm.Reset)
	// Nothing tells an early end of plain events from their real one, and silence is normal in them.
	case f == reset, c.protocol.Name == plainEventsName, !req.Stream:
		return turn.CutAt(at, fm.Reset)
	case f == earlyEOF:
		return turn.CutAt(at, fm.EOF)
	case f == stall:
		return turn.CutAt(at, fm.Stall)
	case f == garbled && garbage(c.protocol.Name) != "":
		return turn.Emit(garbage(c.protocol.Name)).Then(fm.EOF)
	case c.native(): // an error that its server sends is the server's last word
		return turn.Then(fm.Reset)
	case at < size/3:
		return fm.Fail(fm.Overload)
	}
	return turn.Then(fm.Overload)
}

// answer returns the case's turn, and roughly its size on the wire.
func (c testCase) answer(req fm.Request) (turn fm.Turn, size int) {
	if c.protocol.Name == plainEventsName {
		stream := plainStream(c.text, req.Header.Get("Last-Event-ID"))
		return fm.Raw(stream), len(stream)
	}
	if c.reasoning != "" {
		turn = turn.Think(c.reasoning)
	}
	if c.text != "" {
		turn = turn.Say(c.text)
	}
	for _, call := range c.calls {
		turn = turn.Call(call.Name, call.Arguments)
	}
	if c.paced {
		turn = turn.Paced(5 * time.Millisecond)
	}
	events := 4 + strings.Count(c.reasoning+c.text, " ") + 4*len(c.calls)
	if !req.Stream {
		events = 2
	}
	const envelope = 150
	return turn, len(c.text) + events*envelope
}
