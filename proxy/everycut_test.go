package proxy_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
)

// survivesEveryCut is the central property: wherever a stream is cut, once or
// again and again, the agent gets the whole answer or an explicit error, in at most four sends.
func (s subject) survivesEveryCut(t *testing.T) {
	const text = "Größe \"rounds\" twice."
	for _, c := range []struct {
		name  string
		turn  fm.Turn
		text  string
		calls []string
	}{
		{"text", fm.Say(text), text, nil},
		{"reasoning", fm.Think("Look.").Say("It rounds."), "It rounds.", nil},
		{"tool call", fm.Say("Fixing.").Call("write", arguments), "Fixing.", []string{write}},
	} {
		size := len(s.raw(c.turn))
		for _, cuts := range []string{"once", "repeatedly"} {
			story(t, fmt.Sprintf("a %s stream is cut %s at every offset", c.name, cuts), func(t *testing.T) {
				var model atomic.Pointer[fm.Model]
				r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { model.Load().ServeHTTP(w, req) }))
				random := rand.New(rand.NewPCG(1, uint64(size)))
				turn := c.turn.Resuming()
				cut := func(offset int) fm.Turn { return turn.CutAt(offset, []fm.Fault{fm.Reset, fm.EOF}[random.IntN(2)]) }

				for offset := 0; offset <= size && !t.Failed(); offset += stride() {
					turns := []fm.Turn{cut(offset)}
					for cuts == "repeatedly" && len(turns) < 2+offset%3 {
						turns = append(turns, cut(random.IntN(size)))
					}
					model.Store(fm.Script(append(turns, turn)...))
					got := r.ask(s.Protocol)
					if sends := len(model.Load().Requests()); sends > 4 {
						t.Errorf("%d sends", sends)
					}
					if len(turns) < 4 || got.err == nil {
						whole(t, got, c.text, c.calls...)
					} else {
						explicit(t, got, c.text)
						time.Sleep(2 * time.Minute) // or the next request would count as a re-send
					}
					if t.Failed() {
						t.Logf("cut at %d of %d: %s\n%s", offset, size, got.decided(), got.body)
					}
				}
			})
		}
	}
}

// stride thins the offsets out under -short, which CI gives to the slow race detector.
func stride() int {
	if testing.Short() {
		return 17
	}
	return 1
}

// explicit checks that a failed answer says so, and that nothing wrong came before.
func explicit(t *testing.T, got reply, text string) {
	t.Helper()
	if _, inStream := errors.AsType[*fakeagent.Failure](got.err); !inStream && got.status < http.StatusInternalServerError {
		t.Errorf("no explicit error: status %d, %v", got.status, got.err)
	}
	if !strings.HasPrefix(text, got.Text) || len(got.Calls) > 0 {
		t.Errorf("before its error the agent got %q and %v", got.Text, got.Calls)
	}
}
