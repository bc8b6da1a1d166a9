//go:build interop

package death_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakemodel"
)

// The agent numbers its requests, and says in this header which one it sends and for which step, or 0 for none.
const (
	callHeader = "X-Call"
	callFormat = "%d for %d"
	lastWords  = "All is done."
)

func stepText(step int) string {
	return fmt.Sprintf("I have read the result of step %d, and found that %x is still missing, so I will write that next.", step-1, step*7919)
}

func stepArguments(step int) string {
	return fmt.Sprintf(`{"step":%d,"text":"write part %x of the whole"}`, step, step*7919)
}

// A bill is the model's own count for one of the agent's requests.
type bill struct {
	sends         int
	input, output int64
	// cutOutput is the part of output that was in streams which never got to state it.
	cutOutput int64
	ended     time.Time
}

// A billingModel spoils one first send in 25, and counts the tokens that it writes.
type billingModel struct {
	mu sync.Mutex
	// random is nil for a model that spoils nothing.
	random *rand.Rand
	thinks time.Duration
	bills  map[int]bill
}

func (m *billingModel) bill(call int) bill {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.bills[call]
}

func (m *billingModel) charge(call int, change func(*bill)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	b := m.bills[call]
	change(&b)
	m.bills[call] = b
}

func (m *billingModel) answer(r fakemodel.Request) fakemodel.Turn {
	var call, step int
	_, _ = fmt.Sscanf(r.Header.Get(callHeader), callFormat, &call, &step) // the agent checks the answer
	turn := fakemodel.Say(stepText(step)).Call("work", stepArguments(step)).Resuming()
	if step == 0 {
		turn = fakemodel.Say(lastWords)
	}
	cut := false
	m.charge(call, func(b *bill) {
		spoilt := []fakemodel.Turn{
			fakemodel.Refuse(529), turn.CutAfter(" found", fakemodel.Reset),
			turn.CutAfter(" part", fakemodel.EOF), turn.CutAfter(" missing", fakemodel.Overload),
		}
		if b.sends++; m.random == nil || step == 0 {
			return
		}
		if fate := m.random.IntN(25 * len(spoilt)); b.sends == 1 && fate < len(spoilt) {
			turn, cut = spoilt[fate], true
		}
	})
	time.Sleep(m.thinks)
	return turn.Rewrite(func(event string) string {
		m.charge(call, func(b *bill) {
			_, data, _ := strings.Cut(event, "data: ")
			b.input, b.ended = b.input+gjson.Get(data, "message.usage.input_tokens").Int(), time.Now()
			if gjson.Get(data, "type").Str != "content_block_delta" {
				return
			}
			if b.output++; cut {
				b.cutOutput++
			}
		})
		return event
	})
}
