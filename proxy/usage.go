package proxy

import (
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/scrub"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

func (a *attempt) estimateInput() int64 {
	if a.Method == dialect.Original {
		return dialect.RequestTokens(a.in.request.Body...) // it is not compressed
	}
	return dialect.RequestTokens(a.plan.Request.Body...)
}

// count fills in what the attempt is billed for. A cut stream does not report it all, and some whole answers report none.
func (a *attempt) count() {
	f, p, u := a.failure, &a.progress, &a.Usage
	*u, a.Terms = a.summary.Usage.Plus(a.summary.Uncounted), a.call.Info().Terms
	for _, share := range a.summary.Shares {
		a.Shares = append(a.Shares, Share{Model: scrub.Name(share.Model), Usage: share.Usage})
	}
	// A model goes on with a request that nobody waits for any more.
	abandoned := f != nil && !f.unsent && a.Status < http.StatusMultipleChoices && (a.ctx.Err() != nil || f.Cause == recovery.CauseStall)
	reported := u.Output > 0 && (f == nil || p.finished)
	switch {
	case a.in.generates() && !reported && (a.Events > 0 || f == nil && p.hasContent || abandoned):
		u.Output = max(u.Output, dialect.Tokens(p.output))
	case a.in.record.Operation != dialect.OpEmbeddings || f != nil || u.Input > 0:
		return
	}
	if u.Estimated = true; u.Input == 0 {
		u.Input = a.estimateInput()
	}
}

// usageOption is what an upstream has made of being asked for usage. It is safe for concurrent use.
type usageOption struct {
	mu    sync.Mutex
	taken bool
	// refusedFor lists models. An upstream that has never taken the option refuses it for all.
	refusedFor []string
}

func (o *usageOption) known(model string) (taken, refused bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.taken, !o.taken && len(o.refusedFor) > 0 || slices.Contains(o.refusedFor, model)
}

func (o *usageOption) note(model string, taken bool) {
	const mostModels = 256
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.taken = o.taken || taken; !taken && len(o.refusedFor) < mostModels {
		o.refusedFor = append(o.refusedFor, model)
	}
}

// sendAsking sends the request, and asks for usage if the agent has not. An upstream that refuses
// the option is asked again without it, as part of the same attempt, and from then on.
func (a *attempt) sendAsking(t *target) (*http.Response, *failure) {
	req := a.plan.Request
	asker, can := a.call.(dialect.UsageAsker)
	if !can || !a.opts.AskUsage {
		return a.send(req, t)
	}
	model := a.in.record.Model
	taken, refused := t.usageOption.known(model)
	digested := req.Header.Get("Content-Md5") != "" || req.Header.Get("Content-Digest") != ""
	asking, asked := asker.AskUsage(req, !refused && !digested)
	if !asked {
		return a.send(req, t)
	}
	resp, f := a.send(asking, t)
	if f == nil && resp.StatusCode < http.StatusBadRequest {
		t.usageOption.note(model, true)
		return resp, nil
	}
	if f != nil || !mayRefuseOption(resp.StatusCode, a.peek(resp), taken) {
		return resp, f
	}
	_ = resp.Body.Close()
	_, _ = asker.AskUsage(req, false)
	req.Header = req.Header.Clone()
	req.Header.Del("Idempotency-Key") // it has been used for another body
	if resp, f = a.send(req, t); f == nil && resp.StatusCode < http.StatusBadRequest {
		t.usageOption.note(model, false)
	}
	return resp, f
}

// peek returns the start of an error's body, and leaves all of it to be read.
func (a *attempt) peek(resp *http.Response) string {
	const most = 16 << 10
	defer time.AfterFunc(errorBodyWait, func() { a.stop(nil) }).Stop()
	var start strings.Builder
	a.clock.idle(func() { _, _ = io.CopyN(&start, resp.Body, most) }) // what came will do
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader(start.String()), resp.Body), resp.Body}
	return start.String()
}

// mayRefuseOption reports whether an error names the option, or is a first refusal that names nothing else.
func mayRefuseOption(status int, body string, takenBefore bool) bool {
	if strings.Contains(body, "stream_options") || strings.Contains(body, "include_usage") {
		return true
	}
	specific := gjson.Get(body, "error.param").Str != "" || gjson.Get(body, "error.code").Str == "context_length_exceeded"
	return !takenBefore && !specific && (status == http.StatusBadRequest || status == http.StatusUnprocessableEntity)
}

// billedPath matches the ways to call a model that no dialect reads. A socket's are among them.
var billedPath = regexp.MustCompile(`(?i)(/(completions?|complete|responses|interactions|batches|cachedContents|realtime(/calls)?|rerank|ocr` +
	`|images/\w+|audio/\w+|videos(/[^/]+/remix)?|threads(/[^/]+)?/runs(/[^/]+/submit_tool_outputs)?|api/(chat|generate|embed)` +
	`|fine_tuning/jobs|async-invoke|model/.+/(invoke|converse)[\w-]*|v1/sessions/[^/]+/events)` +
	`|(:|%3A|\.|/)(\w*generate(Content|Text|Answer|Images?|Videos?)|\w*predict\w*|asyncBatchEmbedContent))/?$`)

// uncounted reports whether the request calls a model in a way whose usage the sidecar would not see.
func (in *inbound) uncounted() bool {
	if !in.passthrough() || in.original.Method != http.MethodPost {
		return in.info.Unreported
	}
	if billedPath.MatchString(in.original.Path) {
		return true
	}
	// An API that is newer than that list still has to name a model and give it something.
	body := gjson.GetMany(in.original.Body.String(), "model", "messages", "input", "prompt", "contents")
	return body[0].Str != "" && slices.ContainsFunc(body[1:], gjson.Result.Exists) && !freePath.MatchString(in.original.Path)
}

var freePath = regexp.MustCompile(`(?i)/(moderations|(de)?tokenize|[\w-]*count[\w-]*)$`)

func refuseUncounted(req upstream.Request) *failure {
	return final(http.StatusPaymentRequired, recovery.CauseQuota, "this call to %s cannot be counted, so it is refused while a run limit is set; "+
		"use Messages, Chat Completions, Responses (streamed, if in the background), generateContent or Converse, or drop the limit", scrub.Path(req.Path))
}
