package proxy_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

func textProtocols() []subject {
	return []subject{{Protocol: fakeagent.Anthropic()}, {Protocol: fakeagent.Chat()}}
}

func compress(encoding, content string) string {
	var buf bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&buf)
	switch encoding {
	case "deflate":
		w = zlib.NewWriter(&buf)
	case "zstd":
		w, _ = zstd.NewWriter(&buf, zstd.WithEncoderConcurrency(1))
	}
	_, _ = io.WriteString(w, content)
	_ = w.Close()
	return buf.String()
}

func TestStreamsAsServersReallySendThem(t *testing.T) {
	for _, s := range textProtocols() {
		clean := s.direct(fm.Say(sentence))
		for name, turn := range map[string]fm.Turn{
			"CRLF":                 fm.Raw(strings.ReplaceAll(clean, "\n", "\r\n")),
			"CR":                   fm.Raw(strings.ReplaceAll(clean, "\n", "\r")),
			"a byte order mark":    fm.Raw("\xEF\xBB\xBF" + clean),
			"no last blank line":   fm.Raw(strings.TrimSuffix(clean, "\n")),
			"no trailer":           fm.Raw(clean[:strings.LastIndex(clean[:len(clean)-2], "\n\n")+2]).Then(fm.Stall),
			"a charset":            fm.Raw(clean).Header("Content-Type", "Text/Event-Stream; charset=utf-8"),
			"a wrong content type": fm.Raw(clean).Header("Content-Type", "text/plain"),
			"JSON's content type":  fm.Raw(clean).Header("Content-Type", "application/json"),
			"gzip":                 fm.Raw(compress("gzip", clean)).Header("Content-Encoding", "gzip"),
			"deflate":              fm.Raw(compress("deflate", clean)).Header("Content-Encoding", "deflate"),
			"zstd":                 fm.Raw(compress("zstd", clean)).Header("Content-Encoding", "zstd"),
		} {
			story(t, s.Name+" with "+name, func(t *testing.T) {
				got := newRig(t, fm.Script(turn)).ask(s.Protocol)
				equal(t, "stream", got.body, clean)
				equal(t, "decisions and encoding", got.decided()+got.header.Get("Content-Encoding"), "")
			})
		}
		story(t, s.Name+" with unknown events and fields", func(t *testing.T) {
			turn := fm.Say(start).Emit("event: novel\nid: 4\ndata: {\"type\":\"novel\",  \"n\":1.0}\n\n").Ping().Say(" twice.")
			equal(t, "stream", newRig(t, fm.Script(turn)).ask(s.Protocol).body, s.direct(turn))
		})
		story(t, s.Name+" with an event of broken JSON", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Say(start).Emit("data: {\"type\":\"content_bl\n\n").Say(" cents."), fm.Say(sentence).Resuming())).ask(s.Protocol)
			whole(t, got, sentence)
			equal(t, "decisions", got.decided(), "malformed:resume")
		})
		story(t, s.Name+" with blank lines before a cut call", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Say("\n\n").Call("write", "{").Then(fm.Reset), fm.Call("write", arguments))).ask(s.Protocol)
			whole(t, got, "", write)
			equal(t, "decisions", got.decided(), "reset:retry")
		})
		story(t, s.Name+" with a compressed request", func(t *testing.T) {
			model := fm.Script(fm.Raw(clean).CutAt(strings.Index(clean, " twice"), fm.EOF), fm.Raw(clean))
			body := compress("zstd", s.Request("hi"))
			got := newRig(t, model).post(s.Protocol, body, "Content-Encoding", "zstd")
			whole(t, got, sentence)
			equal(t, "the first body", string(model.Requests()[0].Body), body)
			equal(t, "the continuation", []string{model.Requests()[1].Header.Get("Content-Encoding"), model.Requests()[1].Messages[0].Text}, []string{"", "hi"})
		})
	}
}

func TestChatFailuresInDisguise(t *testing.T) {
	for name, raw := range map[string]string{
		"truncated":    "data: [DONE]\n\n",
		"server_error": `data: {"choices":[{"index":0,"delta":{},"finish_reason":"insufficient_system_resource"}]}` + "\n\n",
		"overloaded":   "{\n  \"error\": {\"code\": 503}\n}",
	} {
		story(t, name, func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Say(start).Emit(raw).Then(fm.EOF), fm.Say(sentence).Resuming())).ask(fakeagent.Chat())
			whole(t, got, sentence)
			equal(t, "decisions", got.decided(), name+":resume")
		})
	}
}

func TestHolding(t *testing.T) {
	p := fakeagent.Anthropic()
	story(t, "hold lets text go after its time, and text then flows", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Say("One").Pause(6*time.Second).Say(" two").Then(fm.Stall)), func(o *proxy.Options) { o.Hold = 5 * time.Second })
		seen := r.watch(p)
		for _, want := range []string{"", "", "One", "One two"} {
			got, _ := p.Read(seen())
			equal(t, "text", got.Text, want)
			time.Sleep(2501 * time.Millisecond)
		}
	})
	story(t, "reading held events in batches ends an answer a twentieth later at most, and never over 50 ms", func(t *testing.T) {
		for _, words := range []int{3, 30, 1000} {
			text := strings.TrimSpace(strings.Repeat("word ", words))
			took := func(hold time.Duration) time.Duration {
				r := newRig(t, fm.Script(fm.Say(text).Paced(7*time.Millisecond)), func(o *proxy.Options) { o.Hold = hold })
				r.buffers = true
				began := time.Now()
				whole(t, r.ask(p), text)
				return time.Since(began)
			}
			if live, held := took(0), took(time.Hour); held-live > min(live/20, 50*time.Millisecond) {
				t.Errorf("%d words took %v live and %v held", words, live, held)
			}
		}
	})
	story(t, "past eight minutes reasoning is released, and can no longer be recovered", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Think("a b c d e f g h i").Paced(time.Minute).Then(fm.Reset))).ask(p)
		contains(t, "reasoning", got.Reasoning, "a b c d e f g")
		equal(t, "decisions", got.decided(), "reset:none/resume_not_allowed/unfinished_block_released")
		explicit(t, got, "")
	})
	story(t, "past eight minutes held text is released, and can still be resumed", func(t *testing.T) {
		model := fm.Script(fm.Say("a b c d e f g h i").Paced(time.Minute).Then(fm.Reset), fm.Say("a b c d e f g h i j").Resuming())
		got := newRig(t, model, func(o *proxy.Options) { o.Hold = time.Hour }).ask(p)
		whole(t, got, "a b c d e f g h i j")
		equal(t, "decisions", got.decided(), "reset:resume")
	})
	small := func(o *proxy.Options) { o.MaxHoldBytes = 4096 }
	big := `{"text":"` + strings.Repeat("word ", 200) + `"}`
	story(t, "past the byte cap a call is released, and arrives whole", func(t *testing.T) {
		whole(t, newRig(t, fm.Script(fm.Call("write", big)), small).ask(p), "", "write("+big+")")
	})
	story(t, "a released call is never sent again", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Call("write", big).Then(fm.Reset)), small).ask(p)
		equal(t, "decisions", got.decided(), "reset:none/resume_not_allowed/tool_call_released")
	})
	live := func(o *proxy.Options) { o.LiveReasoning = true }
	for _, p := range []fakeagent.Protocol{p, fakeagent.Chat(), fakeagent.Responses(), fakeagent.Gemini()} {
		story(t, p.Name+" shows live reasoning as it comes, and a cut in it names the flag", func(t *testing.T) {
			r := newRig(t, fm.Script(fm.Think("Look first.").Pause(time.Second).Then(fm.Reset)), live)
			seen := r.watch(p)
			contains(t, "the stream before the pause", seen(), "first.")
			time.Sleep(time.Minute)
			equal(t, "decisions", r.last().decided(), "reset:none/resume_not_allowed/unfinished_block_released")
			contains(t, "the error", seen(), "--live-reasoning")
		})
		story(t, p.Name+" recovers a cut that comes after live reasoning", func(t *testing.T) {
			cut := fm.Think("Look.").Call("write", arguments).CutAfter("a.go", fm.Reset)
			model := fm.Script(cut, fm.Think("Again.").Call("write", arguments))
			got := newRig(t, model, live).ask(p)
			whole(t, got, "", write)
			equal(t, "reasoning", got.Reasoning, "Look.")
		})
	}
}

func TestNonStreamingCalls(t *testing.T) {
	for _, s := range textProtocols() {
		body := strings.Replace(s.Request("hi"), `"stream":true`, `"stream":false`, 1)
		story(t, s.Name+" is retried until it is whole, however slow", func(t *testing.T) {
			g := &gate{}
			model := fm.Script(fm.Refuse(529), fm.Say(start).Then(fm.Reset), fm.Say(start).Then(fm.EOF), fm.Say(sentence).Call("write", arguments).After(9*time.Minute))
			got := newRig(t, model, func(o *proxy.Options) { o.Gate = g }).do(http.MethodPost, s.Path, body)
			equal(t, "decisions", got.decided(), "overloaded:retry, reset:retry, truncated:retry")
			equal(t, "type", got.header.Get("Content-Type"), "application/json")
			contains(t, "answer", got.body, sentence)
			equal(t, "released", g.released, []proxy.ToolCall{{ID: "call_4_1", Name: "write", Arguments: arguments}})
			equal(t, "input tokens", got.result.Usage.Input, int64(len(body)/4))
		})
		story(t, s.Name+" is retried when a 200 holds an error", func(t *testing.T) {
			failed := fm.Raw(s.direct(fm.Refuse(503))).Header("Content-Type", "application/json")
			got := newRig(t, fm.Script(failed, fm.Say(sentence))).do(http.MethodPost, s.Path, body)
			equal(t, "outcome", got.result.Outcome, proxy.OutcomeRecovered)
		})
		story(t, s.Name+" is passed on when a server ignores the request to stream", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Raw(`{"id":"whole"}`).Header("Content-Type", "application/json"))).do(http.MethodPost, s.Path, s.Request("hi"))
			equal(t, "answer", got.body, `{"id":"whole"}`)
		})
		story(t, s.Name+" is passed on when it is too large to hold", func(t *testing.T) {
			long := strings.Repeat("word ", 2000)
			got := newRig(t, fm.Script(fm.Say(long)), func(o *proxy.Options) { o.MaxHoldBytes = 1000 }).do(http.MethodPost, s.Path, body)
			contains(t, "answer", got.body, long)
		})
	}
}
