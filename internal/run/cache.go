package run

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/proxy"
)

const (
	maxPrompts = 32
	// leastCached is the shortest prompt that providers cache.
	leastCached = 1024
)

// A CacheBreak is a call's paying again for a prompt that should have been cached.
type CacheBreak struct {
	proxy.CacheBreak
	// Detail names the tool, message or setting.
	Detail string
	// Priced is whether USD is known.
	Priced bool
}

// prompts has the last prompt of each recent conversation, the newest at the end. The recorder and
// a [History] each fold the attempts into one. It is too large for a summary, so a new pod's is empty.
type prompts []*lastPrompt

type lastPrompt struct {
	*Outline
	attempt *Attempt
	// call is 0 for an earlier process's.
	call int
	// hit is whether the conversation has been read from a cache, and long whether it was stored for an hour.
	hit, long bool
	// carried is for a History: the results that the prompt holds.
	carried []carriedResult
}

// before returns the prompt that o goes on from, or nil. Subagents may share their ids and their first message, so that is the one most like it.
func (all prompts) before(o *Outline, conversation string) (best *lastPrompt) {
	if !o.Answered {
		return nil
	}
	var has map[string]bool
	most := 0
	for _, p := range slices.Backward(all) {
		if p.Speaker != o.Speaker || len(p.Tools) > 0 && len(o.Tools) == 0 && !o.Partial { // a call without tools is on the side, as for a summary
			continue
		}
		if n := len(p.Messages); n > 1 && n < len(o.Messages) && p.Messages[n-1].Hash == o.Messages[n-1].Hash && p.Messages[n-2].Hash == o.Messages[n-2].Hash {
			return p
		}
		if has == nil {
			has = make(map[string]bool, len(o.Messages))
			for _, m := range o.Messages {
				has[m.Hash] = !m.instructs()
			}
		}
		shared := 0
		for _, m := range p.Messages {
			if has[m.Hash] {
				shared += 2
			}
		}
		if p.attempt.Conversation == conversation && (o.Partial || shared > 0 || o.bringsResults()) {
			shared++
		}
		if shared > most {
			best, most = p, shared
		}
	}
	return best
}

func (o *Outline) bringsResults() bool {
	return slices.ContainsFunc(o.Messages, func(m Part) bool { return m.Results != nil })
}

// shorten returns o as it is stored.
func (all prompts) shorten(o *Outline, conversation string) *Outline {
	base := all.before(o, conversation)
	if base == nil && len(all) > 0 {
		base = all[len(all)-1] // it is likely to have the same tools
	}
	if base == nil {
		return o
	}
	return o.shortened(base.Outline, base.call)
}

// apply takes in an attempt, and returns its prompt, the one before that, and the break between them. Each may be nil.
func (all *prompts) apply(a *Attempt) (now, last *lastPrompt, broke *CacheBreak) {
	if a.Outline == nil {
		return nil, nil, nil
	}
	var base *Outline
	if i := slices.IndexFunc(*all, func(p *lastPrompt) bool { return p.call == a.Outline.After }); i >= 0 && a.Outline.After != 0 {
		base = (*all)[i].Outline
	}
	t := a.Own()
	now = &lastPrompt{Outline: a.Outline.expanded(base), attempt: a, call: a.Call, hit: t.CacheRead > 0, long: t.CacheWrite1h > 0}
	if now.Outline == nil {
		return nil, nil, nil
	}
	if last = all.before(now.Outline, a.Conversation); last != nil {
		now.hit, now.long = now.hit || last.hit, now.long || last.long && t.CacheWrite == 0
		broke = now.breakAfter(last)
	}
	*all = slices.DeleteFunc(*all, func(p *lastPrompt) bool { return p == last })
	if len(*all) == maxPrompts {
		// Calls on the side come and go, and must not push out a long conversation that waits for its subagents.
		smallest := slices.MinFunc((*all)[:maxPrompts/2], func(a, b *lastPrompt) int { return cmp.Compare(a.attempt.Tokens.Input, b.attempt.Tokens.Input) })
		*all = slices.DeleteFunc(*all, func(p *lastPrompt) bool { return p == smallest })
	}
	*all = append(*all, now)
	return now, last, broke
}

// breakAfter takes the provider's counts as the evidence, and the outlines for the cause.
func (p *lastPrompt) breakAfter(last *lastPrompt) *CacheBreak {
	a, t, was := p.attempt, p.attempt.Own(), last.attempt.Own()
	cached := was.Input
	if last.Marked || was.CacheWrite > 0 {
		cached = was.CacheRead + was.CacheWrite
	}
	lost := min(cached, t.Input) - t.CacheRead
	if lost < leastCached || !a.counted() || !last.attempt.counted() || p.compacts(last) {
		return nil
	}
	b := &CacheBreak{CacheBreak: proxy.CacheBreak{Tokens: lost}}
	if b.Priced = a.Parts != nil; b.Priced {
		b.USD = max(a.paidFor(lost)-float64(lost)*a.ReadRate, 0)
	}
	shown := last.hit || was.CacheWrite > 0 // to have a cache at all
	if b.Cause, b.Detail = p.change(last); b.Cause != "" && (shown || b.USD > 1e-9) {
		return b
	}
	// Caches that the provider manages keep whole blocks only, and a server's tool adds input that no request holds.
	if !shown || lost < cached/5 || was.Searches > 0 && t.CacheRead > 0 {
		return nil
	}
	lifetime, pause := 5*time.Minute, a.Start.Sub(last.attempt.Start)
	if last.long {
		lifetime = time.Hour
	}
	if b.Cause, b.Detail = "unknown", "the prompt was unchanged"; pause > lifetime {
		b.Cause, b.Detail = "expired", "the call before it began "+plain.Duration(pause.Round(time.Second))+" earlier"
	}
	return b
}

// paidFor returns what so many uncached tokens of the attempt's cost. Those that it wrote to the cache come first in a prompt.
func (a *Attempt) paidFor(tokens int64) float64 {
	written := min(tokens, a.Tokens.CacheWrite)
	return a.Parts.CacheWrite*share(written, a.Tokens.CacheWrite) + a.Parts.Input*share(tokens-written, a.Tokens.Input-a.Tokens.CacheRead-a.Tokens.CacheWrite)
}

func share(part, whole int64) float64 { return min(float64(part)/float64(max(whole, 1)), 1) }

// Own returns the tokens of the answer's own pass over the prompt.
func (a *Attempt) Own() price.Tokens {
	t := a.Tokens
	for _, s := range a.Shares {
		t = t.Minus(s.Tokens)
	}
	return t
}

// counted reports whether the provider has said how much of the input was cached.
func (a *Attempt) counted() bool { return !a.Estimated || a.Tokens.CacheRead+a.Tokens.CacheWrite > 0 }

// compacts reports whether messages have made way for fewer, one of them new, or the server has summed them up.
func (p *lastPrompt) compacts(last *lastPrompt) bool {
	if slices.ContainsFunc(slices.Concat(p.attempt.Shares, last.attempt.Shares), func(s Share) bool { return s.Model == "" }) {
		return true
	}
	if p.Partial || len(p.Messages) >= len(last.Messages) {
		return false
	}
	at := firstDifference(last.Messages, p.Messages)
	return at == len(p.Messages) || !slices.ContainsFunc(last.Messages, p.Messages[at].is)
}

func (p Part) is(q Part) bool { return p.Hash == q.Hash }

func firstDifference(a, b []Part) (at int) {
	for at < min(len(a), len(b)) && a[at].is(b[at]) {
		at++
	}
	return at
}

// change names the first thing that differs, in the order in which a cache matches.
func (p *lastPrompt) change(last *lastPrompt) (cause, detail string) {
	a, was := p.attempt, last.attempt
	history := last.Messages
	for len(history) > 0 && history[len(history)-1].instructs() { // agents keep a reminder at the end
		history = history[:len(history)-1]
	}
	switch at := firstDifference(history, p.Messages); {
	case a.Model != was.Model:
		return "model", was.Model + " became " + a.Model
	case a.Host != was.Host:
		return "model", "the call went to " + a.Host + ", and the one before it to " + was.Host
	case !slices.EqualFunc(last.Tools, p.Tools, Part.is):
		return "tools", namedChanges(last.Tools, p.Tools)
	case !slices.EqualFunc(last.System, p.System, Part.is):
		return "system", fmt.Sprintf("block %d of the system prompt changed", firstDifference(last.System, p.System)+1)
	case !slices.EqualFunc(last.Settings, p.Settings, Part.is):
		return "settings", namedChanges(last.Settings, p.Settings)
	case at < len(history) && !p.Partial:
		m, fate := history[at], "changed"
		if at == len(p.Messages) || slices.ContainsFunc(history[at+1:], p.Messages[at].is) {
			fate = "was removed"
		}
		what := cmp.Or(m.Name, "user")
		if len(m.Results) > 0 {
			what = fmt.Sprint("the result of step ", m.Results[0].Step)
		}
		return "history", fmt.Sprintf("message %d (%s) %s", at+1, what, fate)
	}
	return "", ""
}

func namedChanges(before, after []Part) string {
	const most = 4
	var changes []string
	named := func(parts []Part, name string) bool {
		return slices.ContainsFunc(parts, func(p Part) bool { return p.Name == name })
	}
	for _, p := range after {
		if !named(before, p.Name) {
			changes = append(changes, p.Name+" was added")
		} else if !slices.ContainsFunc(before, p.is) {
			changes = append(changes, p.Name+" changed")
		}
	}
	for _, p := range before {
		if !named(after, p.Name) {
			changes = append(changes, p.Name+" was removed")
		}
	}
	if len(changes) > most {
		changes = append(changes[:most], fmt.Sprint(len(changes)-most, " more"))
	}
	if at := firstDifference(before, after); len(changes) == 0 && at < len(after) {
		return "their order changed, from " + after[at].Name + " on"
	}
	return strings.Join(changes, ", ")
}
