package proxy

import (
	"cmp"
	"hash/maphash"
	"net/http"
	"strconv"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/scrub"
)

// describe completes the Request record from the dialect's reading and the headers that agents send.
func (r *relay) describe(h http.Header) {
	rec := &r.record
	rec.Model, rec.Stream, rec.MaxTokens = scrub.Name(r.info.Model), r.info.Stream, r.info.MaxTokens
	rec.Conversation = scrub.Name(cmp.Or(
		h.Get("X-Sidecar-Conversation"),
		h.Get("X-Claude-Code-Session-Id"),
		h.Get("Session-Id"), // Codex
		h.Get("X-Session-Id"),
		h.Get("X-Conversation-Id"),
		r.info.Conversation,
	))
	rec.Subagent = scrub.Name(h.Get("X-Claude-Code-Agent-Id"))
	if thread := h.Get("Thread-Id"); thread != "" && thread != h.Get("Session-Id") { // Codex
		rec.Subagent = scrub.Name(thread)
	}
	rec.Side = r.info.Side || !r.generates() || h.Get("X-Claude-Code-Request-Class") == "auxiliary"

	if len(r.info.Opener) > 0 {
		var thread maphash.Hash
		thread.SetSeed(r.proxy.seed)
		for _, text := range r.info.Opener {
			_, _ = thread.WriteString(text)
		}
		rec.Thread = strconv.FormatUint(thread.Sum64(), 16)
	}
}

// passthrough reports whether the request is no model call, so that nothing of its answer is held.
func (r *relay) passthrough() bool { return r.record.Operation == "" }

// generates reports whether the request asks a model for an answer.
func (r *relay) generates() bool {
	return r.record.Operation == dialect.OpChat || r.record.Operation == dialect.OpGenerate
}

// unobserved is the Recorder of a proxy without an Observer.
type unobserved struct{}

func (unobserved) TraceID() string    { return "" }
func (unobserved) Sending(Attempt)    {}
func (unobserved) Progressed(Attempt) {}
func (unobserved) Attempted(Attempt)  {}
func (unobserved) Decided(Decision)   {}
func (unobserved) Waited(Wait)        {}
func (unobserved) Ended(Result)       {}
