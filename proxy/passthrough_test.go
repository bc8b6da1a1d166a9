package proxy_test

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

func TestPassthrough(t *testing.T) {
	story(t, "path, query, headers and the answer are intact", func(t *testing.T) {
		model := fm.Script(fm.Refuse(307).Body("moved").Header("Location", "http://elsewhere/").Header("Content-Encoding", "br"))
		got := newRig(t, model).do(http.MethodPut, "/v1/files/a%2Fb?z=1&a=%20", "bytes", "X-Custom", "kept", "Accept-Encoding", "br", "Connection", "X-Hop", "X-Hop", "gone")
		sent := model.Requests()[0]
		equal(t, "request", []string{sent.Method, sent.Path, sent.Query, string(sent.Body), sent.Header.Get("X-Custom"), sent.Header.Get("Accept-Encoding"), sent.Header.Get("X-Hop")},
			[]string{"PUT", "/v1/files/a%2Fb", "z=1&a=%20", "bytes", "kept", "br", ""})
		equal(t, "reply", []any{got.status, got.body, got.header.Get("Location"), got.header.Get("Content-Encoding"), got.decided()}, []any{307, "moved", "http://elsewhere/", "br", ""})
	})
	story(t, "a GET is retried", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Drop(), fm.Refuse(502), fm.Say("list"))).do(http.MethodGet, "/v1/models", "")
		equal(t, "decisions", got.decided(), "reset:retry, server_error:retry")
	})
	story(t, "an unknown POST that may have arrived is never sent again", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Refuse(503), fm.Drop()))
		equal(t, "status", r.do(http.MethodPost, "/v1/batches", "{}").status, 503)
		equal(t, "decisions", r.do(http.MethodPost, "/v1/batches", "{}", "Idempotency-Key", "k").decided(), "reset:none/not_recoverable/may_have_arrived")
	})
	story(t, "an unknown POST that never left is", func(t *testing.T) {
		r := newRig(t, fm.Script(), func(o *proxy.Options) { o.Routes[0].Upstream.URL = "http://late" })
		time.AfterFunc(time.Second, func() { r.serve("late", fm.Script(fm.Say("made"))) })
		equal(t, "status", r.do(http.MethodPost, "/v1/batches", "{}").status, 200)
	})
	for _, path := range []string{"/api/chat", "/model/claude/invoke-with-response-stream", "/v1/chat/completions"} {
		story(t, "what no dialect understands is not buffered, and a break stays a break: "+path, func(t *testing.T) {
			r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/x-ndjson")
				_, _ = io.WriteString(w, "{\"n\":1}\n")
				_ = http.NewResponseController(w).Flush()
				time.Sleep(time.Hour)
				panic(http.ErrAbortHandler)
			}))
			began := time.Now()
			resp, err := r.open(t.Context(), http.MethodPost, path, `{"stream":true}`)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			lines := bufio.NewReader(resp.Body)
			first, _ := lines.ReadString('\n')
			equal(t, "the first line, and its delay", []any{first, time.Since(began)}, []any{"{\"n\":1}\n", time.Duration(0)})
			if rest, err := io.ReadAll(lines); err == nil || len(rest) > 0 {
				t.Errorf("then %q, %v; want an aborted connection", rest, err)
			}
			equal(t, "decisions", r.last().decided(), "reset:none/resume_not_allowed/unknown_protocol")
		})
	}
}

func TestEventSource(t *testing.T) {
	const (
		call     = `{"jsonrpc":"2.0","id":1,"method":"tools/call"}`
		progress = "id: 2\ndata: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\"}\n\n"
		result   = "id: 3\ndata: {\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}\n\n"
		primer   = "id: 1\ndata:\n\n"
	)
	post := func(r *rig) reply {
		return r.do(http.MethodPost, "/mcp", call, "Accept", "application/json, text/event-stream", "Mcp-Session-Id", "s")
	}
	story(t, "an MCP call is resumed by GET, and ends at its response", func(t *testing.T) {
		model := fm.Script(fm.Raw(primer).Then(fm.Reset), fm.Raw(progress), fm.Raw(result).Then(fm.Stall))
		got := post(newRig(t, model))
		equal(t, "stream", got.body, primer+progress+result)
		equal(t, "decisions", got.decided(), "reset:retry, truncated:resume")
		equal(t, "protocol and method", []any{got.request.Protocol, got.result.Method}, []any{proxy.ProtocolSSE, proxy.MethodCursor})
		for i, sent := range model.Requests()[1:] {
			equal(t, "request", []string{sent.Method, sent.Header.Get("Last-Event-ID"), sent.Header.Get("Mcp-Session-Id"), string(sent.Body)},
				[]string{"GET", []string{"1", "2"}[i], "s", ""})
		}
	})
	story(t, "a planned close is passed on, and costs nothing", func(t *testing.T) {
		got := post(newRig(t, fm.Script(fm.Raw("id: 1\nretry: 5000\ndata:\n\n"))))
		equal(t, "ending", []any{got.broken, got.decided()}, []any{nil, ""})
	})
	for name, turns := range map[string][]fm.Turn{
		"without ids":              {fm.Raw("data: {}\n\n").Then(fm.Reset)},
		"without ids or an event":  {fm.Raw(": hello\n\n")},
		"when its session is gone": {fm.Raw(progress).Then(fm.Reset), fm.Refuse(404)},
	} {
		story(t, "a POST is never repeated "+name, func(t *testing.T) {
			model := fm.Script(turns...)
			got := post(newRig(t, model))
			equal(t, "sends", len(model.Requests()), len(turns))
			if got.broken == nil || got.result.Outcome != proxy.OutcomeFailed {
				t.Errorf("the break was hidden: %s", got.result.Outcome)
			}
		})
	}
	story(t, "a GET without ids is not started over", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Raw("data: a\n\n").Then(fm.Reset))).do(http.MethodGet, "/events", "")
		equal(t, "decisions", got.decided(), "reset:none/resume_not_allowed/no_event_id")
	})
	story(t, "204 ends a reconnect", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Raw(progress).Then(fm.Reset), fm.Refuse(204))).do(http.MethodGet, "/events", "")
		equal(t, "ending", []any{got.body, got.broken}, []any{progress, nil})
	})
	story(t, "a stream is cut at every offset", func(t *testing.T) {
		all := []string{primer, progress, result}
		offset := 0
		model := fm.Func(func(req fm.Request) fm.Turn {
			if req.Method == http.MethodPost {
				return fm.Raw(strings.Join(all, "")).CutAt(offset, []fm.Fault{fm.Reset, fm.EOF}[offset%2])
			}
			rest := fm.Raw(strings.Join(all[req.Header.Get("Last-Event-ID")[0]-'0':], ""))
			if req.Number%3 != 0 {
				return rest.CutAt(offset%len(progress), fm.Reset)
			}
			return rest
		})
		r := newRig(t, model)
		for ; offset <= len(strings.Join(all, "")); offset++ {
			got := post(r)
			if offset < len(primer) && (got.broken == nil || got.body != "") {
				t.Errorf("cut at %d, before any id: got %q, %v", offset, got.body, got.broken)
			}
			if offset >= len(primer) && (got.broken != nil || got.body != strings.Join(all, "") || len(got.attempts) > 4) {
				t.Errorf("cut at %d: got %q, %v, %s", offset, got.body, got.broken, got.decided())
			}
		}
	})
}
