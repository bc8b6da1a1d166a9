package differ_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/test/sdk/clients"
)

// result is what an SDK made of a script.
type result struct {
	clients.Result
	sends int
}

func (r result) String() string {
	if r.Error != "" {
		return fmt.Sprintf("%s, status %d, request id %q, after %d sends: %.200q", r.Error, r.Status, r.RequestID, r.sends, r.Message)
	}
	return fmt.Sprintf("%.40q %q %v, finish %q, after %d sends", r.Reasoning, r.Text, r.Calls, r.Finish, r.sends)
}

// upstream plays each prompt's script from its start.
type upstream struct {
	mu    sync.Mutex
	plays map[string]*play
}

type play struct {
	script
	began       time.Time
	sends, next int
}

func newUpstream() (*upstream, http.Handler) {
	u := &upstream{plays: map[string]*play{}}
	return u, fm.Forgetful(u.choose)
}

func (u *upstream) choose(req fm.Request) fm.Turn {
	u.mu.Lock()
	defer u.mu.Unlock()
	p := u.plays[req.Messages[0].Text]
	if p.sends++; p.sends == 1 {
		p.began = req.Time
	} else if req.Time.Sub(p.began) >= p.outage {
		p.next = min(p.next+1, len(p.turns)-1)
	}
	return p.turns[p.next].Turn
}

// trial is one SDK, and two ways to one upstream.
type trial struct {
	api             string
	ask             func(clients.Call) clients.Result
	upstream        *upstream
	direct, sidecar string // URLs
}

// run returns the result of a script, and the turns that it never reached.
func (t trial) run(s script, url string) (result, []turn) {
	u, p := t.upstream, &play{script: s}
	u.mu.Lock()
	prompt := fmt.Sprint("Question ", len(u.plays))
	u.plays[prompt] = p
	u.mu.Unlock()

	got := t.ask(clients.Call{API: t.api, URL: url, Prompt: prompt, Settings: s.Settings})
	u.mu.Lock()
	defer u.mu.Unlock()
	return result{got, p.sends}, s.turns[p.next+1:]
}

// compare returns how the client is worse off through the sidecar, or "".
func (t trial) compare(s script) string {
	if !slices.Contains([]string{"anthropic", "chat", "responses"}, t.api) {
		s.outage = 0 // these SDKs wait at random, so two runs of one outage end differently with no sidecar at all
	}
	var through result
	var both sync.WaitGroup
	both.Go(func() { through, _ = t.run(s, t.sidecar) })
	direct, unreached := t.run(s, t.direct)
	both.Wait()

	worse := s.judge(direct, through)
	if worse == otherFailure {
		// Trying to recover takes time. A time-out that covers a whole stream, or all of
		// Google's retries, can end first. The call fails directly too, but with its own error.
		if strings.Contains(through.Message, context.DeadlineExceeded.Error()) && (direct.Status == 0 || t.api == "gemini") {
			return ""
		}
		// The sidecar got further into the script, and may have met a fault that the client did not.
		for _, later := range unreached {
			alone := script{turns: []turn{later}, answer: s.answer, Settings: clients.Settings{Timeout: s.Timeout, Unary: s.Unary}}
			if met, _ := t.run(alone, t.direct); !alone.whole(met) && sameFailure(met, through) {
				return ""
			}
		}
	}
	if worse == "" {
		return ""
	}
	return fmt.Sprintf("%s\nscript:  %v\ndirect:  %v\nthrough: %v", worse, s, direct, through)
}

const (
	otherFailure = "another failure"
	// recoveries is the sidecar's default budget.
	recoveries = 3
)

func (s script) judge(direct, through result) string {
	last := s.turns[len(s.turns)-1]
	switch {
	case direct.sends == 0:
		return "the client never reached the upstream"
	case s.whole(direct) && !s.whole(through):
		return "a success became a failure"
	case s.whole(direct) && (direct.Reasoning != through.Reasoning || direct.Finish != "" && direct.Finish != through.Finish):
		return "other content"
	case s.whole(direct) && len(s.turns) == 1 && through.sends > 1:
		return "a healthy call was sent again"
	case through.Error == "" && !s.whole(through) && (!last.unreadable || through.Text != ""):
		return "a wrong answer with no error"
	case len(s.turns) == 1 && through.sends > 1+s.Retries+recoveries:
		return "the retries multiplied"
	case !s.whole(through) && !sameFailure(direct, through):
		return otherFailure
	}
	return ""
}

// whole reports whether the client got the script's answer. Most SDKs raise nothing when a stream just stops.
func (s script) whole(r result) bool {
	finished := r.Finish != "" || s.turns[len(s.turns)-1].unfinished
	return r.Error == "" && finished && r.Text == s.answer.text && slices.Equal(r.Calls, s.answer.calls)
}

// sameFailure holds a refusal to its class, status and request id, and any error to the upstream's words.
// A failure without a status has no form that a proxy can keep: it is a gateway's error, or one in the stream.
func sameFailure(direct, through result) bool {
	worded := strings.Contains(direct.Message, serverWords)
	switch {
	case worded && !strings.Contains(through.Message, serverWords):
		return false
	case direct.Status != 0:
		return direct.Error == through.Error && direct.Status == through.Status && (direct.RequestID == "" || direct.RequestID == through.RequestID)
	}
	return worded || slices.Contains([]int{0, http.StatusBadGateway, http.StatusGatewayTimeout}, through.Status)
}
