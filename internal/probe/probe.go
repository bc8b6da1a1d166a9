// Package probe measures how well a real model's answers recover from a cut,
// and what that costs.
package probe

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

// maxMisses is how many answers in a row may end before their cut.
const maxMisses = 10

// Options says what to probe.
type Options struct {
	Proxy    proxy.Options // its routes, hold and drills are ignored
	Route    proxy.Route   // its fallbacks are ignored
	Protocol proxy.Protocol
	Key      string // sent as an agent would; the route's own replaces it
	Model    string
	Prices   *price.List

	Tasks     []Task
	Cuts      int
	Seed      uint64
	MaxTokens int
	Extra     string // a JSON object whose members are added to each request

	Progress func(Trial)
}

// Speaks reports whether a protocol can be probed.
func Speaks(p proxy.Protocol) bool { return protocols[p].path != "" }

// Valid reports whether t is one of the tasks.
func (t Task) Valid() bool { return len(prompts[t]) > 0 }

type prober struct {
	Options
	api      protocol
	upstream *url.URL
	random   *rand.Rand
	lengths  map[string]int // of the last whole stream for each prompt
	report   Report
}

// Run makes the cuts, one after another. With an error, the report has those made so far.
func Run(ctx context.Context, o Options) (Report, error) {
	upstream, err := url.Parse(o.Route.Upstream.URL)
	if err != nil {
		return Report{}, err
	}
	p := prober{
		Options: o, api: protocols[o.Protocol], upstream: upstream,
		random: rand.New(rand.NewPCG(o.Seed, 0)), lengths: map[string]int{},
		report: Report{Model: o.Model, Upstream: upstream.Host, Protocol: o.Protocol},
	}
	if host := upstream.Hostname(); o.Protocol == proxy.ProtocolChat && (host == "api.openai.com" || strings.HasSuffix(host, ".azure.com")) {
		p.api.limit = "max_completion_tokens" // their reasoning models refuse the older name
	}
	for i := 0; i < o.Cuts && err == nil; i++ {
		task := o.Tasks[i%len(o.Tasks)]
		err = p.cut(ctx, task, prompts[task][i/len(o.Tasks)%len(prompts[task])])
	}
	p.report.sum(o.Tasks)
	return p.report, err
}

// cut asks until one answer has been cut. The first is left whole, to learn its length.
func (p *prober) cut(ctx context.Context, task Task, prompt string) error {
	for range maxMisses {
		at := uncut
		if length := p.lengths[prompt]; length > 0 {
			at = p.random.IntN(length)
		}
		x, err := p.send(ctx, p.api.request(p.Options, task, prompt), at)
		if err != nil {
			return err
		}
		bill := p.bill(x)
		p.report.Spent.add(bill)
		switch {
		case x.cut && x.result.Outcome != proxy.OutcomeComplete:
			trial := newTrial(task, at, x, p.api)
			trial.Bill = bill
			p.report.Trials = append(p.report.Trials, trial)
			p.Progress(trial)
			return nil
		case x.result.Failure != nil || len(x.streams) == 0:
			return p.refusal(x)
		case !x.cut:
			stream := x.streams[len(x.streams)-1].Bytes()
			if text, arguments := p.api.read(stream); text+arguments == "" {
				return fmt.Errorf("%s sent no text in a stream of the %s protocol; check --protocol, or raise --max-tokens for a model that reasons", p.upstream.Host, p.Protocol)
			}
			p.lengths[prompt] = len(stream)
			p.report.uncutAnswers = append(p.report.uncutAnswers, Trial{Task: task, Bill: bill})
		}
	}
	return fmt.Errorf("%d answers in a row had ended before their cut", maxMisses)
}

// refusal explains a request that failed although nothing was cut.
func (p *prober) refusal(x *exchange) error {
	if f := x.result.Failure; f != nil && (f.Cause == recovery.CauseDial || f.Cause == recovery.CauseCertificate) {
		return fmt.Errorf("cannot reach %s: %s", p.upstream.Host, strings.TrimPrefix(f.Message, "cannot connect: "))
	}
	reason := cmp.Or(gjson.Get(x.received.String(), "error.message").Str, strings.TrimSpace(x.received.String()))
	if x.result.Status == http.StatusOK && x.result.Failure != nil {
		reason = x.result.Failure.Message
	}
	hint := map[int]string{
		http.StatusUnauthorized: "; name the variable that holds the key with --key-env",
		http.StatusNotFound:     "; check --model, --protocol and the URL",
	}[x.result.Status]
	return fmt.Errorf("a request with no cut failed, with status %d: %s%s", x.result.Status, plain.Clip(reason, 400), hint)
}

func (p *prober) bill(x *exchange) (bill Bill) {
	for _, a := range x.attempts {
		u := a.Usage
		bill.Tokens += u.Input + u.Output
		tokens := price.Tokens{Input: u.Input, CacheRead: u.CacheRead, CacheWrite: u.CacheWrite, Output: u.Output}
		if q, _ := p.Prices.Price(price.Send{Host: p.upstream.Host, At: a.Start, Asked: p.Model, Served: x.result.ResponseModel, Tokens: tokens}); !q.Dearest {
			bill.USD += q.Total()
		}
	}
	return bill
}
