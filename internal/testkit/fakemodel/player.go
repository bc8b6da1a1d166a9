package fakemodel

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"
)

// player plays one turn.
type player struct {
	ctx  context.Context
	w    http.ResponseWriter
	req  Request
	enc  encoder
	turn Turn

	written int
	stopped bool // the cut has come, or the client has gone
	result  outcome
}

func (p *player) play() {
	t := p.turn
	p.req.Stream = p.req.Stream && !t.whole
	p.sleep(t.delay)
	if t.status < 0 {
		panic(http.ErrAbortHandler)
	}
	h := p.w.Header()
	h.Set("Request-Id", "req_"+itoa(p.req.Number))
	h.Set("Content-Type", "application/json")
	if t.status == http.StatusOK || t.status == 0 && p.req.Stream {
		h.Set("Content-Type", "text/event-stream")
	}
	if f, ok := p.enc.(framer); ok {
		f.headers(h, t.status, p.req.Stream)
	}
	maps.Copy(h, t.header)
	p.w.WriteHeader(cmp.Or(t.status, http.StatusOK))

	switch {
	case t.status == http.StatusOK:
		p.write(t.body)
	case t.status != 0:
		p.write(cmp.Or(t.body, p.enc.refusal(t.status)))
	default:
		p.answer()
	}
	_ = http.NewResponseController(p.w).Flush()
	if p.stopped || !t.cut {
		p.goWrong()
	}
}

func (p *player) answer() {
	steps := p.turn.steps
	if said, _ := p.req.Said(); p.turn.resuming && said != "" {
		steps = p.turn.rest(p.req)
	}
	p.result = outcome{maxTokens: p.turn.maxTokens, input: len(p.req.Body) / 4}
	p.event(p.enc.open(p.result.input))
	for _, s := range steps {
		switch s.kind {
		case pause:
			p.sleep(s.wait)
		case ping:
			p.event(p.enc.ping())
		case verbatim:
			p.event(s.content)
		default:
			p.generate(s)
		}
	}

	unfinished := p.turn.fault != 0 && !p.turn.cut
	if !p.req.Stream {
		body := p.enc.whole(p.result)
		if unfinished {
			body = body[:len(body)/2]
		}
		p.write(body)
	} else if !unfinished {
		p.closeBlock()
		for _, event := range p.enc.finish(p.result) {
			p.event(event)
		}
	}
}

func (p *player) generate(s step) {
	r := &p.result
	if n := len(r.blocks); n == 0 || s.kind == toolCall || r.blocks[n-1].kind != s.kind {
		p.closeBlock()
		r.blocks = append(r.blocks, block{kind: s.kind, index: n, name: s.name, id: "call_" + itoa(p.req.Number) + "_" + itoa(n)})
		r.calls = r.calls || s.kind == toolCall
		p.event(p.enc.start(r.blocks[n]))
	}
	b := &r.blocks[len(r.blocks)-1]
	all, end := b.content+s.content, len(b.content)
	for _, piece := range s.pieces() {
		p.sleep(p.turn.pace)
		end += len(piece)
		b.content = all[:end]
		r.output++
		p.event(p.enc.delta(*b, piece))
	}
}

func (p *player) closeBlock() {
	if n := len(p.result.blocks); n > 0 {
		p.event(p.enc.stop(p.result.blocks[n-1]))
	}
}

func (p *player) event(raw string) {
	if p.req.Stream && raw != "" {
		p.write(raw)
	}
}

func (p *player) write(raw string) {
	if p.stopped {
		return
	}
	t := p.turn
	if t.rewrite != nil {
		raw = t.rewrite(raw)
	}
	marked := t.cutAfter != "" && strings.Contains(raw, t.cutAfter)
	if f, ok := p.enc.(framer); ok {
		raw = f.frame(raw)
	}
	if left := t.cutAt - p.written; t.cut && t.cutAt >= 0 && left <= len(raw) {
		raw, p.stopped = raw[:left], true
	}
	p.stopped = p.stopped || marked
	p.written += len(raw)
	if _, err := io.WriteString(p.w, raw); err != nil {
		p.stopped = true
	}
}

// sleep flushes first, so that only events with no pause between them share a packet.
func (p *player) sleep(d time.Duration) {
	if d <= 0 || p.stopped {
		return
	}
	if p.written > 0 {
		_ = http.NewResponseController(p.w).Flush()
	}
	select {
	case <-time.After(d):
	case <-p.ctx.Done():
		p.stopped = true
	}
}

func (p *player) goWrong() {
	p.turn.cut, p.turn.cutAfter, p.stopped = false, "", false
	switch p.turn.fault {
	case Reset:
		panic(http.ErrAbortHandler)
	case Stall:
		<-p.ctx.Done()
	case Pings:
		for !p.stopped {
			p.write(p.enc.ping())
			p.sleep(10 * time.Second)
		}
	case Overload:
		p.write(p.enc.overload())
	}
}
