package proxy_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

// storing is a Responses server that keeps what completes, and checks requests as the API is documented to.
type storing struct {
	model     *fm.Model
	responses map[string]gjson.Result
	items     map[string]gjson.Result
	// needs maps an item to the reasoning that came before it, and that reasoning to the next item.
	needs map[string]string
	// shown is what the model saw of the last request, with references resolved.
	shown string
}

func newStoring(turns ...fm.Turn) *storing {
	return &storing{model: fm.Script(turns...), responses: map[string]gjson.Result{}, items: map[string]gjson.Result{}, needs: map[string]string{}}
}

func (s *storing) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	if problem := s.check(req, gjson.ParseBytes(body)); problem != "" {
		http.Error(w, `{"error":{"message":"`+problem+`"}}`, http.StatusNotFound)
		return
	}
	if req.Method != http.MethodPost {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, s.responses[strings.TrimPrefix(req.URL.Path, "/v1/responses/")].Raw)
		return
	}
	stream := httptest.NewRecorder()
	req.Body = io.NopCloser(strings.NewReader(string(body)))
	s.model.ServeHTTP(stream, req)
	if response := responseEvent(stream.Body.String(), "response.completed").Get("response"); response.Exists() {
		s.keep(response)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = w.Write(stream.Body.Bytes())
}

func (s *storing) keep(response gjson.Result) {
	s.responses[response.Get("id").Str] = response
	reasoning := ""
	for _, item := range response.Get("output").Array() {
		id := item.Get("id").Str
		if s.items[id] = item; item.Get("type").Str == "reasoning" {
			reasoning = id
		} else if reasoning != "" {
			if s.needs[id] = reasoning; s.needs[reasoning] == "" {
				s.needs[reasoning] = id
			}
		}
	}
}

func (s *storing) check(req *http.Request, body gjson.Result) string {
	for _, id := range []string{body.Get("previous_response_id").Str, strings.TrimPrefix(strings.TrimPrefix(req.URL.Path, "/v1/responses"), "/")} {
		if _, stored := s.responses[id]; id != "" && !stored {
			return "Response " + id + " not found"
		}
	}
	s.shown = s.responses[body.Get("previous_response_id").Str].Raw
	for _, item := range body.Get("input").Array() {
		id := item.Get("id").Str
		if _, stored := s.items[id]; id != "" && !stored {
			return "Item " + id + " not found"
		}
		if needed := s.needs[id]; needed != "" && !strings.Contains(body.Get("input.#.id").Raw, `"`+needed+`"`) {
			return "Item " + id + " was provided without " + needed
		}
		if item.Get("type").Str == "item_reference" {
			item = s.items[id]
		}
		s.shown += item.Raw
	}
	return ""
}

func TestAStoredResponseIsJoinedAndCanBeBuiltOn(t *testing.T) {
	const result = `{"type":"function_call_output","call_id":"call_2_2","output":"ok"}`
	each := func(response gjson.Result, as func(gjson.Result) string) (items string) {
		for _, item := range response.Get("output").Array() {
			items += as(item) + ","
		}
		return `"input":[` + items + result + "]"
	}
	for name, c := range map[string]struct {
		next  func(response gjson.Result) string
		shown string
	}{
		"the whole history": {func(r gjson.Result) string { return each(r, func(item gjson.Result) string { return item.Raw }) }, sentence},
		"item references": {func(r gjson.Result) string {
			return each(r, func(item gjson.Result) string { return `{"type":"item_reference","id":` + item.Get("id").Raw + "}" })
		}, sentence},
		"previous_response_id": {func(r gjson.Result) string {
			return `"previous_response_id":` + r.Get("id").Raw + `,"input":[` + result + "]"
		}, "so cents drift."},
	} {
		for _, newPod := range []bool{false, true} {
			story(t, fmt.Sprint("by ", name, ", in a new pod: ", newPod), func(t *testing.T) {
				server := newStoring(fm.Think("Look.").Say(start).Then(fm.EOF), fm.Think("Again.").Say(sentence).Call("write", arguments).Resuming(), fm.Say("Done."))
				next := new(proxy.Joins)
				r := newRig(t, server, func(o *proxy.Options) {
					o.Joins = &proxy.Joins{Save: func(record []byte) { equal(t, "adding", next.Add(record), nil) }}
				})
				got := r.respond(`"temperature":1`)
				whole(t, got, sentence, write)
				response := responseEvent(got.body, "response.completed").Get("response")
				equal(t, "the id", response.Get("id").Str, "resp_1")
				if newPod {
					r = newRig(t, server, func(o *proxy.Options) { o.Joins = next })
				}

				whole(t, r.post(fakeagent.Responses(), `{"model":"gpt-5","stream":true,`+c.next(response)+"}"), "Done.")
				contains(t, "what the model saw", server.shown, c.shown)
				equal(t, "the call and its result", strings.Count(server.shown, `"call_id":"call_2_2"`), 2)

				fetched := gjson.Parse(r.do(http.MethodGet, "/v1/responses/resp_1", "").body)
				equal(t, "fetched again", fetched.Get("[id,output]").Raw, response.Get("[id,output]").Raw)
				equal(t, "deleted", r.do(http.MethodDelete, "/v1/responses/resp_1", "").status, http.StatusOK)
			})
		}
	}
	story(t, "other requests keep their bytes", func(t *testing.T) {
		model := fm.Script(fm.Say(start).Then(fm.Reset), fm.Say(sentence).Resuming())
		r := newRig(t, model)
		r.respond(`"store":true`)
		const body = `{ "stream": true, "previous_response_id": "other", "input": [ {"id":"other"} ] }`
		r.post(fakeagent.Responses(), body)
		equal(t, "body", string(model.Requests()[2].Body), body)
	})
	if new(proxy.Joins).Add([]byte(`{"id":"a"`)) == nil {
		t.Error("a broken record was taken")
	}
}
