//go:build interop

package deploy_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

const modelKey = "dummy-key"

// counter is a model that has its agent count to six, one tool step a number.
type counter struct {
	t       *testing.T
	url     string
	pauseAt atomic.Int64 // the number of steps after which it does not answer
	paused  atomic.Bool
}

const sixSteps = "1\n2\n3\n4\n5\n6\n"

func startCounter(t *testing.T) *counter {
	c := &counter{t: t}
	c.url = sidecartest.Upstream(t, fakemodel.Func(func(req fakemodel.Request) fakemodel.Turn {
		switch steps := req.Steps(); {
		case req.Header.Get("X-Api-Key") != modelKey:
			return fakemodel.Refuse(http.StatusUnauthorized)
		case int64(steps) == c.pauseAt.Load():
			c.paused.Store(true)
			return fakemodel.Say("Never sent.").After(time.Hour)
		case steps < 6:
			return fakemodel.Call("count", fmt.Sprintf(`{"n":%d}`, steps+1))
		}
		return fakemodel.Say("Done.")
	})).URL
	return c
}

// work starts the agent, and returns once so many steps of the task are done and stored.
func (c *counter) work(n *node, agent process, steps int64) {
	c.t.Helper()
	c.pauseAt.Store(steps)
	c.paused.Store(false)
	n.startAgent(agent)
	eventually(c.t, fmt.Sprint("step ", steps), c.paused.Load)
	n.waitSaved()
	c.pauseAt.Store(-1)
}
