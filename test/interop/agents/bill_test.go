//go:build interop

package agents_test

import (
	"bytes"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/report"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// forgetfulCache makes Anthropic's usage that of a cache which has lost most of each prompt.
type forgetfulCache struct{ http.ResponseWriter }

func (w forgetfulCache) Write(p []byte) (int, error) {
	_, err := w.ResponseWriter.Write(bytes.ReplaceAll(p, []byte(`"usage":{`), []byte(`"usage":{"cache_read_input_tokens":3000,"cache_creation_input_tokens":20000,`)))
	return len(p), err
}

func (w forgetfulCache) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w forgetfulCache) Flush()                      { _ = http.NewResponseController(w.ResponseWriter).Flush() }

// The model never has a prompt in its cache, so any change that the sidecar believed it saw would be given as a cause.
func TestTheBillIsTheAgentsOwnAndBlamesNoChange(t *testing.T) {
	eachUser(t, func(t *testing.T, u user) {
		slowUnless(t, u.name == "claude")
		const steps = 3
		model := fm.Func(func(req fm.Request) fm.Turn {
			if done := stepsDone(req); isWork(req) && done < steps {
				return u.shell(fm.Say("Checking."), stepCommand(done+1)+"; seq 500")
			}
			return fm.Say(conclusion)
		})
		upstream := sidecartest.Upstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { model.ServeHTTP(forgetfulCache{w}, r) }))
		p, store := newPod(t), t.TempDir()
		p.env = append(append(p.env, u.env...), u.variable(upstream.URL))
		// These print what they take the run to have cost, at this path of their events.
		own := map[string]struct {
			flags []string
			path  string
		}{
			"claude":   {[]string{"--output-format", "json"}, "total_cost_usd"},
			"opencode": {[]string{"--format", "json"}, "part.cost"},
			"pi":       {[]string{"--mode", "json"}, "messages.#.usage.cost.total"},
		}[u.name]
		command := slices.Concat(u.command, []string{prompt}, own.flags)
		output, err := p.run(t.Context(), append([]string{string(binary), "run", "--store", store, "--run-id", "bill", "--max-run-cost", "25", "--prices", "coder input=1 output=2 cache_read=0.1", "--"}, command...)...)
		check(t, err)
		text, err := p.run(t.Context(), string(binary), "report", "--store", store, "--run-id", "bill", "--json")
		check(t, err)
		var r report.Report
		check(t, json.Unmarshal([]byte(text), &r))

		var theirs float64
		for line := range strings.Lines(output) {
			for _, usd := range gjson.Get(line, own.path).Array() {
				theirs += usd.Float()
			}
		}
		ours := *r.Cost
		if u.name == "opencode" { // it leaves out its call for a title
			ours = r.ByModel[0].Priced
		}
		if t.Logf("ours %v of %v, theirs %v", ours, *r.Cost, theirs); own.path != "" && math.Abs(ours-theirs) > 1e-6 {
			t.Errorf("the agent says $%v, and the report %+v", theirs, r.ByModel)
		}
		if own.path != "" && len(r.CacheBreaks) != steps || slices.ContainsFunc(r.CacheBreaks, func(b report.CacheBreak) bool { return b.Cause != "unknown" }) {
			t.Errorf("the breaks are %+v", r.CacheBreaks)
		}
		if len(r.CostlyResults) != steps || r.CostlyResults[0].Step != 1 || r.CostlyResults[0].Calls != steps {
			t.Errorf("the results are %+v", r.CostlyResults)
		}
	})
}
