package run

import (
	"fmt"
	"sync"

	"agent-sidecar/proxy"
)

const maxThreads = 1024

// conversations numbers a process's model calls, and names their conversations. It is safe for concurrent use.
type conversations struct {
	mu    sync.Mutex
	calls int
	// threads names the conversations that have no id. A thread's own key must not be stored.
	threads     map[string]string
	threadCount int
}

// next returns a request's number and conversation. follows is that of the step whose results it brings, or "".
func (c *conversations) next(req proxy.Request, follows string) (call int, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls++
	switch name = req.Conversation; {
	case name != "":
	case req.Side:
		return c.calls, "side calls"
	case follows != "":
		// Where the provider keeps the history, no two requests open alike.
		return c.calls, follows
	default:
		if name = c.threads[req.Thread]; name == "" {
			if len(c.threads)%maxThreads == 0 {
				c.threads = map[string]string{}
			}
			c.threadCount++
			name = fmt.Sprint("thread ", c.threadCount)
			c.threads[req.Thread] = name
		}
	}
	switch {
	case req.Side:
		name += "/side calls"
	case req.Subagent != "":
		name += "/" + req.Subagent
	}
	return c.calls, name
}
