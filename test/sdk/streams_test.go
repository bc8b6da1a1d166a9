package sdk_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/google/go-cmp/cmp"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// sdkAnswer is what an official SDK's accumulator makes of a stream.
type sdkAnswer struct {
	Text   []string // a string for each block
	Calls  []string // name(arguments)
	Capped bool     // it ended at the output limit
}

// sdk streams one answer with nothing changed but the base URL and, so that
// they cannot hide a failure, the SDK's own retries.
type sdk func(ctx context.Context, base string, client *http.Client, retries int, prompt string) (sdkAnswer, error)

func anthropicSDK(ctx context.Context, base string, client *http.Client, retries int, prompt string) (a sdkAnswer, err error) {
	messages := anthropic.NewMessageService(anthropicoption.WithBaseURL(base), anthropicoption.WithAPIKey("dummy"),
		anthropicoption.WithHTTPClient(client), anthropicoption.WithMaxRetries(retries))
	stream := messages.NewStreaming(ctx, anthropic.MessageNewParams{
		Model: "claude-opus-5", MaxTokens: 1024, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt))},
	})
	defer stream.Close()
	var message anthropic.Message
	for stream.Next() {
		if err := message.Accumulate(stream.Current()); err != nil {
			return a, err
		}
	}
	for _, block := range message.Content {
		switch block.Type {
		case "text":
			a.Text = append(a.Text, block.Text)
		case "tool_use":
			a.Calls = append(a.Calls, block.Name+"("+string(block.Input)+")")
		}
	}
	a.Capped = message.StopReason == anthropic.StopReasonMaxTokens
	if refusal, ok := errors.AsType[*anthropic.Error](stream.Err()); ok && refusal.StatusCode != http.StatusOK {
		return a, fmt.Errorf("HTTP status %d: %w", refusal.StatusCode, refusal)
	}
	if stream.Err() == nil && message.StopReason == "" {
		return a, errors.New("silently short")
	}
	return a, stream.Err()
}

func openAISDK(ctx context.Context, base string, client *http.Client, retries int, prompt string) (a sdkAnswer, err error) {
	completions := openai.NewChatCompletionService(openaioption.WithBaseURL(base+"/v1"), openaioption.WithAPIKey("dummy"),
		openaioption.WithHTTPClient(client), openaioption.WithMaxRetries(retries))
	stream := completions.NewStreaming(ctx, openai.ChatCompletionNewParams{
		Model: "gpt-5", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
	})
	defer stream.Close()
	var all openai.ChatCompletionAccumulator
	for stream.Next() {
		if !all.AddChunk(stream.Current()) {
			return a, errors.New("the accumulator refused a chunk")
		}
	}
	finish := ""
	for _, choice := range all.Choices {
		if choice.Message.Content != "" {
			a.Text = append(a.Text, choice.Message.Content)
		}
		for _, call := range choice.Message.ToolCalls {
			a.Calls = append(a.Calls, call.Function.Name+"("+call.Function.Arguments+")")
		}
		finish = choice.FinishReason
	}
	a.Capped = finish == "length"
	if refusal, ok := errors.AsType[*openai.Error](stream.Err()); ok {
		return a, fmt.Errorf("HTTP status %d: %w", refusal.StatusCode, refusal)
	}
	if stream.Err() == nil && finish == "" {
		return a, errors.New("silently short")
	}
	return a, stream.Err()
}

// streamCase is a row of the table of inputs on which other tools fail.
type streamCase struct {
	name    string
	turns   []fm.Turn
	want    sdkAnswer
	err     string // part of the SDK's error, if one is due
	sends   int    // if not one for each turn
	retries int    // the SDK's own
	// keepAlives makes the sidecar send them after a second, not thirty.
	keepAlives bool
}

func streamCases() []streamCase {
	const args = `{"path":"a.go","text":"x"}`
	hello := sdkAnswer{Text: []string{"Hello world"}}
	fixing := sdkAnswer{Text: []string{"Fixing it."}, Calls: []string{"write(" + args + ")"}}
	fix := fm.Think("Look.").Say("Fixing it.").Call("write", args).Resuming()
	return []streamCase{
		{name: "a reset in mid-word", turns: []fm.Turn{fm.Say("Hello wor").Then(fm.Reset), fm.Say("Hello world")}, want: hello},
		{name: "silence on an open socket", turns: []fm.Turn{fm.Say("Hello").Then(fm.Stall), fm.Say("Hello world").Resuming()}, want: hello},
		{name: "a gap and pings", turns: []fm.Turn{fm.Say("Hello").Pause(time.Second).Ping().Pause(time.Second).Ping().Say(" world")}, want: hello},
		{name: "a clean EOF", turns: []fm.Turn{fm.Say("Hello").Then(fm.EOF), fm.Say("Hello world").Resuming()}, want: hello},
		{name: "an overload in the stream", turns: []fm.Turn{fm.Say("Hello").Then(fm.Overload), fm.Say("Hello world").Resuming()}, want: hello},
		{name: "an error after the opening", turns: []fm.Turn{fm.Fail(fm.Overload), fm.Say("Hello world")}, want: hello},
		{name: "an error after the opening, every time", turns: []fm.Turn{fm.Fail(fm.Overload)}, sends: 4, err: "HTTP status 5"},
		{name: "a clean EOF, every time", turns: []fm.Turn{fm.Say("Hello").Then(fm.EOF)}, sends: 4, want: sdkAnswer{Text: []string{"Hello"}}, err: "without its terminal event"},
		{name: "a refused continuation", turns: []fm.Turn{fm.Say("Hello").Then(fm.EOF), fm.Refuse(400)}, want: sdkAnswer{Text: []string{"Hello"}}, err: "without its terminal event"},
		{name: "a cut inside a call", turns: []fm.Turn{fix.CutAfter("a.go", fm.Reset), fix}, want: fixing},
		{name: "prose where a call was due", turns: []fm.Turn{fix.CutAfter("a.go", fm.Reset), fm.Say("Fixing it. Done!"), fix}, want: fixing},
		{name: "the output limit inside a call", turns: []fm.Turn{fm.Call("write", "{}").MaxTokens()}, want: sdkAnswer{Calls: []string{"write({})"}, Capped: true}},
		{name: "held reasoning", turns: []fm.Turn{fm.Think("a b c").Paced(700 * time.Millisecond).Then(fm.Reset), fix}, want: fixing, keepAlives: true},
		{name: "an outage that the SDK outlasts", turns: append(slices.Repeat([]fm.Turn{fm.Refuse(529)}, 5), fix), retries: 2, want: fixing},
	}
}

// The rows that take minutes at the default settings run on a fake clock in package proxy.
func TestOfficialSDKsGetOneWholeAnswer(t *testing.T) {
	t.Parallel()
	type run struct {
		streamCase
		model *fm.Model
		got   sdkAnswer
		err   error
		done  chan struct{}
	}
	runs := map[string]*run{}
	var starts []func()
	for version, scheme := range map[int]string{1: "http", 2: "h2c"} {
		// Each run has its own model, under a path of its own.
		mux := http.NewServeMux()
		args := []string{"--upstream", scheme + "://" + sidecartest.Upstream(t, mux).Address(), "--stall-timeout", "4s"}
		sidecars := map[bool]*sidecartest.Sidecar{false: binary.Serve(t, nil, args...), true: binary.Serve(t, []string{"SIDECAR_KEEP_ALIVE=1s"}, args...)}
		transport := &http.Transport{Protocols: new(http.Protocols)}
		transport.Protocols.SetHTTP1(version == 1)
		transport.Protocols.SetUnencryptedHTTP2(version == 2)
		t.Cleanup(transport.CloseIdleConnections)

		for sdkName, ask := range map[string]sdk{"anthropic": anthropicSDK, "openai": openAISDK} {
			for _, c := range streamCases() {
				name := scheme + "/" + sdkName + "/" + strings.NewReplacer(" ", "-", ",", "").Replace(c.name)
				r := &run{streamCase: c, model: fm.Script(c.turns...), done: make(chan struct{})}
				runs[name] = r
				mux.Handle("/"+name+"/", r.model)
				starts = append(starts, func() {
					defer close(r.done)
					r.got, r.err = ask(t.Context(), sidecars[c.keepAlives].URL+"/"+name, &http.Client{Transport: transport}, c.retries, "hi")
				})
			}
		}
	}
	for _, start := range starts { // all at once, since they mostly wait
		go start()
	}

	for name, r := range runs {
		t.Run(name, func(t *testing.T) {
			<-r.done
			if want := r.streamCase.err; (r.err == nil) != (want == "") || r.err != nil && !strings.Contains(r.err.Error(), want) {
				t.Errorf("the SDK's error is %v, want %q", r.err, want)
			}
			if diff := cmp.Diff(r.want, r.got); diff != "" {
				t.Errorf("the answer (-want +got):\n%s", diff)
			}
			sent := r.model.Requests()
			if len(sent) != max(r.sends, len(r.turns)) || strings.HasPrefix(name, "h2c") != (sent[0].HTTPVersion == 2) {
				t.Errorf("%d sends over HTTP/%d", len(sent), sent[0].HTTPVersion)
			}
		})
	}
}
