package run

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/proxy"
)

// A walk makes random moves, and keeps its own account of what must be true.
type walk struct {
	*pod
	random *rand.Rand
	opts   Options
	talks  []*talk
	calls  int
	// live has this process's state after each number of events.
	live map[int]string
	// running maps a conversation to the call that it has, and finished holds those whose results came.
	running  map[*talk]string
	finished map[string]bool
	// stored are the calls in the newest generation, and delivered those that the agent got while the store was well.
	stored, delivered map[string]bool
	// failed is whether a write has failed since the last sidecar began, and lossy whether that may have cost events.
	failed atomic.Bool
	lossy  bool
	// untold is whether the model has yet to hear of the last undo.
	untold bool
}

func TestTheStoredStateIsTheLiveOne(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			opts := Options{Traces: new(drawing), Arguments: ArgumentsAlways, TranscriptDelay: time.Duration(seed%2) * 250 * time.Millisecond}
			inBubble(t, opts, func(p *pod) {
				w := &walk{
					random: rand.New(rand.NewPCG(seed, 0)), opts: opts,
					running: map[*talk]string{}, finished: map[string]bool{}, stored: map[string]bool{}, delivered: map[string]bool{},
				}
				time.Sleep(time.Second)
				p.remote = seed%4 > 1
				w.adopt(p)
				for move := range 150 {
					w.move(seed%3 == 0, seed%8 == 7)
					w.snapshot()
					w.compare(move)
				}
			})
		})
	}
}

func stateText(s *State) string {
	journaled := *s
	journaled.Undo = nil // a live sidecar learns of one only later
	text, _ := json.MarshalIndent(&journaled, "", " ")
	return string(text)
}

func (w *walk) adopt(p *pod) {
	w.pod, w.live, w.lossy = p, map[int]string{}, w.failed.Swap(false) || w.lossy
	p.begun = w.snapshot
	w.snapshot()
}

func (w *walk) snapshot() {
	w.with(func(s *State) []Event {
		w.live[s.Events] = stateText(s)
		return nil
	})
}

// compare folds the store, both ways. Each must give the state that the sidecar had after as many events.
func (w *walk) compare(move int) {
	synctest.Wait()
	tail, err := LoadLast(w.t.Context(), w.bucket, new(price.List), false)
	w.must(errors.Join(err, tail.addUndos(w.t.Context(), w.bucket)))
	all := []*History{tail}
	if move%10 == 0 {
		whole, err := Load(w.t.Context(), w.bucket, new(price.List))
		w.must(err)
		all = append(all, whole)
	}
	for _, h := range all {
		if len(w.undos) > 0 && (h.Undo == nil || h.Undo.After != uint64(len(w.undos))) {
			w.t.Fatalf("move %d: of %d undos, the stored state has %+v", move, len(w.undos), h.Undo)
		}
		if got, want := stateText(&h.State), w.live[h.Events]; got != want {
			w.t.Fatalf("move %d, after %d events (-live +stored):\n%s", move, h.Events, cmp.Diff(want, got))
		}
	}
}

func (w *walk) move(flaky, byText bool) {
	var c *talk
	if len(w.talks) > 0 {
		c = w.talks[w.random.IntN(len(w.talks))]
	}
	switch n := w.random.IntN(100); {
	case c == nil || n < 6:
		name := fmt.Sprint("talk ", len(w.talks))
		c = newTalk([]string{"", name}[n%2], "", name)
		c.request.DeclaresTools = !byText
		w.talks = append(w.talks, c)
	case n < 55:
		w.advance(c, n%9 == 0 || byText)
	case n < 57:
		w.begin(newChat()).Sending(proxy.Attempt{Start: time.Now(), Usage: proxy.Usage{Input: 50, Estimated: true}})
	case n < 59:
		// A supervisor whose agent ends in one of many ways, and is resumed if the run says so.
		news := News{Launch: Launch{Supervised: true, Task: "task", Patience: Patience{Wait: time.Minute, Restarts: 2}}, First: w.random.IntN(2) == 0}
		w.Tell(news)
		w.snapshot()
		news.First, news.Exit = false, &Exit{Code: []int{0, 1, 137}[w.random.IntN(3)]}
		if w.Tell(news).Wait != nil {
			w.snapshot()
			w.Tell(News{Launch: news.Launch, Restart: true})
			for c, id := range w.running {
				w.finished[id] = true // its files stay as they are
				delete(w.running, c)
			}
		}
	case n < 61:
		w.must(w.bill(proxy.Request{Side: true}, using(proxy.Usage{Input: 50, Output: 5})))
	case n < 65:
		w.Heard(Said{State: agents.Busy, Session: c.request.Conversation, Hook: true})
	case n < 80:
		time.Sleep(w.opts.TranscriptDelay)
		a := w.commit([]string{"", "file"}[:n%3]...)
		w.snapshot()
		w.Storing(w.t.Context(), a)
		w.snapshot()
		if w.stored = maps.Clone(w.finished); n > 77 {
			w.die() // between the commit and its event
		} else {
			w.Saved(a)
		}
	case n < 83:
		w.die()
	case n < 86:
		time.Sleep(time.Second)
		w.kill()
		w.setFate(nil)
		w.adopt(w.restart(w.opts))
	case n < 90 && flaky:
		w.setFate(func() (bool, error) {
			w.failed.Store(true)
			return n%2 == 0, errors.New("no reply")
		})
	case n < 92:
		w.undo(n%2 == 0)
	case n < 95:
		w.setFate(nil)
	default:
		time.Sleep(time.Duration(w.random.IntN(20_000)) * time.Millisecond)
	}
}

// undo is made by another process. With a hook, the model is told at the user's next prompt, and only then.
func (w *walk) undo(hook bool) {
	w.bucket.mu.Lock()
	w.undos = append(w.undos, &checkpoint.Undo{After: uint64(len(w.undos) + 1), Undone: checkpoint.StepSet{{1, 2}}})
	w.bucket.mu.Unlock()
	if w.untold = !hook; hook && (!strings.Contains(w.TellOfUndo(w.t.Context()), "steps 1-2") || w.TellOfUndo(w.t.Context()) != "") {
		w.t.Fatal("the model is not told of the undo once")
	}
}

// advance brings a conversation's results, in whatever order they come, and answers it.
func (w *walk) advance(c *talk, ends bool) {
	w.must(w.ask(c))
	if id, ok := w.running[c]; ok {
		w.finished[id] = true
		delete(w.running, c)
	}
	if _, transcribed := c.last.Results(); len(c.last.finished) == 1 && w.random.IntN(2) == 0 {
		w.snapshot()
		transcribed()
	}
	if w.snapshot(); ends {
		w.must(w.say(c))
		return
	}
	w.calls++
	id := fmt.Sprint("call_", w.calls)
	c.last.Attempted(proxy.Attempt{End: time.Now(), Usage: proxy.Usage{Input: 1000, Output: 10}})
	w.must(w.answer(c, "ok", proxy.ToolCall{ID: id, Name: "Bash", Arguments: shell(fmt.Sprint("make ", w.calls%2))}))
	w.running[c], w.delivered[id] = id, !w.failed.Load()
}

// die starts a new pod, which must be told of every call that its generation lacks, and of none that it holds.
func (w *walk) die() {
	w.kill()
	w.setFate(nil)
	w.adopt(w.successor(w.opts))
	var told []string
	w.with(func(s *State) []Event {
		for _, step := range s.Interrupted {
			for _, call := range step.Tools {
				told = append(told, call.ID)
			}
		}
		return nil
	})
	for id, recorded := range w.delivered {
		if named := slices.Contains(told, id); w.stored[id] && named && !w.lossy || !w.stored[id] && recorded && !named {
			w.t.Fatalf("%s is stored: %v; the new pod is told of %v", id, w.stored[id], told)
		}
	}
	if len(told) > 0 && !strings.Contains(w.note, told[len(told)-1]) {
		w.t.Fatalf("the note lacks the last of %v:\n%s", told, w.note)
	}
	if w.untold && !strings.Contains(w.note, "has undone") {
		w.t.Fatalf("the note lacks the undo:\n%s", w.note)
	}
	w.untold = false
	clear(w.delivered)
	clear(w.running)
	w.talks, w.finished = nil, maps.Clone(w.stored)
}
