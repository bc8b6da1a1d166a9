package run

import (
	"fmt"
	"sync"

	"agent-sidecar/proxy"
)

const maxThreads = 1024

// A callIndex finds the call that the proxy's observer began when its gate
// asks, numbers the calls, and names their conversations. It is safe for concurrent use.
type callIndex struct {
	mu    sync.Mutex
	begun map[proxy.Request]*Call
	last  int
	// threads names the conversations that have no id. A thread's own key must not be stored.
	threads     map[string]string
	threadCount int
}

func newCallIndex() *callIndex {
	return &callIndex{begun: map[proxy.Request]*Call{}, threads: map[string]string{}}
}

func (x *callIndex) begin(c *Call) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.begun[c.request] = c
}

func (x *callIndex) end(c *Call) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.begun, c.request)
}

// admit returns the call for a request, with its number and its conversation.
// follows is the conversation of the step whose results it brings, or "".
func (x *callIndex) admit(req proxy.Request, follows string) *Call {
	x.mu.Lock()
	defer x.mu.Unlock()
	c := x.begun[req]
	x.last++
	c.number, c.conversation = x.last, x.name(req, follows)
	return c
}

func (x *callIndex) name(req proxy.Request, follows string) string {
	name := req.Conversation
	switch {
	case name == "" && req.Side:
		return "side calls"
	case name == "" && follows != "":
		// Where the provider keeps the history, no two requests open alike.
		return follows
	case name == "":
		if name = x.threads[req.Thread]; name == "" {
			if len(x.threads) == maxThreads {
				clear(x.threads)
			}
			x.threadCount++
			name = fmt.Sprint("thread ", x.threadCount)
			x.threads[req.Thread] = name
		}
	}
	switch {
	case req.Side:
		return name + "/side calls"
	case req.Subagent != "":
		return name + "/" + req.Subagent
	}
	return name
}
