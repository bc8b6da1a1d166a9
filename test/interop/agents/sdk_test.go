//go:build interop

package agents_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// sdkAnswer is a line that sdk.mjs prints.
type sdkAnswer struct {
	Prompt, Deltas, Text, Error string
	Calls                       []string
}

func (p *pod) askSDK(client string, prompts ...string) []sdkAnswer {
	p.t.Helper()
	script, err := filepath.Abs("sdk.mjs")
	check(p.t, err)
	ctx, cancel := context.WithTimeout(p.t.Context(), 2*sidecartest.Patience)
	defer cancel()
	output, err := p.run(ctx, append([]string{"node", script, client}, prompts...)...)
	check(p.t, err)
	answers := make([]sdkAnswer, len(prompts))
	for i, lines := 0, json.NewDecoder(strings.NewReader(output)); i < len(answers); i++ {
		check(p.t, lines.Decode(&answers[i]))
	}
	return answers
}

// byPrompt returns a model that plays the script which a request's prompt names.
func byPrompt(scripts map[string][]fm.Turn) *fm.Model {
	var mu sync.Mutex
	played, prompts := map[string]int{}, map[string]string{}
	return fm.Func(func(req fm.Request) fm.Turn {
		mu.Lock()
		defer mu.Unlock()
		name := prompts[path.Base(req.Path)] // a background response is asked for again by its id
		if req.Method == http.MethodPost {
			name = req.Messages[0].Text
			prompts[fmt.Sprint("resp_", req.Number)] = name
		}
		played[name]++
		return scripts[name][min(played[name], len(scripts[name]))-1]
	})
}

func TestJavaScriptSDKs(t *testing.T) {
	t.Parallel()
	const arguments, hopeless = `{"path":"a.go","text":"é"}`, "a cut, and then an outage"
	turn := fm.Think("Look first.").Say(conclusion).Call("write", arguments).Resuming()
	for client, variables := range map[string]string{
		"anthropic":  "ANTHROPIC_API_KEY=dummy ANTHROPIC_BASE_URL=%s",
		"chat":       "OPENAI_API_KEY=dummy OPENAI_BASE_URL=%s/v1",
		"responses":  "OPENAI_API_KEY=dummy OPENAI_BASE_URL=%s/v1",
		"background": "OPENAI_API_KEY=dummy OPENAI_BASE_URL=%s/v1",
		"azure":      "AZURE_OPENAI_API_KEY=dummy AZURE_OPENAI_ENDPOINT=%s",
		"gemini":     "GEMINI_API_KEY=dummy GOOGLE_GEMINI_BASE_URL=%s",
	} {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			scripts := map[string][]fm.Turn{
				"a refusal, and a drop":   {fm.Refuse(503), fm.Drop(), turn},
				"an overload at once":     {fm.Fail(fm.Overload), turn},
				"a reset in reasoning":    {turn.CutAfter("Look", fm.Reset), turn},
				"a reset in text":         {turn.CutAfter(" twice", fm.Reset), turn},
				"two clean ends in text":  {turn.CutAfter(" twice", fm.EOF), turn.CutAfter(" cents", fm.EOF), turn},
				"an overload in text":     {turn.CutAfter(" twice", fm.Overload), turn},
				"a reset in a call":       {turn.CutAfter("a.go", fm.Reset), turn},
				"keep-alives before text": {turn.After(time.Second)},
				hopeless:                  {turn.CutAfter(" twice", fm.Reset), fm.Refuse(503)},
			}
			if client == "background" { // the generation itself has failed, and a stored one is not spliced
				delete(scripts, "an overload in text")
			}
			sidecar, p := binary.Serve(t, nil, "--upstream", sidecartest.Upstream(t, byPrompt(scripts)).URL, "--keep-alive", "400ms"), newPod(t)
			p.env = strings.Fields(fmt.Sprintf(variables, sidecar.URL))

			for _, got := range p.askSDK(client, slices.Collect(maps.Keys(scripts))...) {
				if got.Prompt == hopeless {
					if !strings.Contains(got.Error, "Service Unavailable") || got.Deltas != "Totals round twice" {
						t.Errorf("want the start of the answer, and then the upstream's error: %+v", got)
					}
				} else if got.Text != conclusion || got.Deltas != conclusion || !slices.Equal(got.Calls, []string{"write(" + arguments + ")"}) {
					t.Errorf("want the whole answer, in one part: %+v", got)
				}
			}
		})
	}
}

func TestAnMCPClientGetsAResultThatWasCut(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	var callID atomic.Value
	server := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		id := gjson.GetBytes(body, "id").Raw
		w.Header().Set("Content-Type", "text/event-stream")
		switch method := gjson.GetBytes(body, "method").Str; {
		case method == "initialize":
			fmt.Fprintf(w, `data: {"jsonrpc":"2.0","id":%s,"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"test","version":"1"}}}`+"\n\n", id)
		case method == "tools/call":
			calls.Add(1)
			callID.Store(id)
			fmt.Fprint(w, "id: 1\ndata: \n\n")
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		case req.Header.Get("Last-Event-ID") == "1":
			fmt.Fprintf(w, "id: 2\n"+`data: {"jsonrpc":"2.0","id":%s,"result":{"content":[{"type":"text","text":%q}]}}`+"\n\n", callID.Load(), conclusion)
		case req.Method == http.MethodPost:
			w.WriteHeader(http.StatusAccepted)
		default:
			w.WriteHeader(http.StatusMethodNotAllowed)
		}
	})
	sidecar := serveDocumentedRoutes(t, server)
	if got := newPod(t).askSDK("mcp", sidecar.URL+"/tools/mcp")[0]; got.Text != conclusion || calls.Load() != 1 {
		t.Errorf("got %+v after %d calls", got, calls.Load())
	}
	sidecar.WaitLog("failed; recovering")
}
