package sdk_test

import (
	"errors"
	"iter"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/genai"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

const geminiModel, geminiKey = "gemini-3-pro", "dummy-gemini-key"

// geminiThrough returns Google's client, pointed at a sidecar in front of the model.
// With a key and an HTTP client of its own, it never looks for default credentials.
func geminiThrough(t *testing.T, backend genai.Backend, model *fm.Model) (*genai.Client, *sidecartest.Sidecar) {
	t.Helper()
	sidecar := binary.ServeRoute(t, "gemini", model)
	client, err := genai.NewClient(t.Context(), &genai.ClientConfig{
		APIKey:      geminiKey,
		Backend:     backend,
		HTTPClient:  &http.Client{},
		HTTPOptions: genai.HTTPOptions{BaseURL: sidecar.URL + "/gemini"},
	})
	if err != nil {
		t.Fatal(err)
	}
	return client, sidecar
}

// geminiAnswer returns a stream's text, with each call as [name].
func geminiAnswer(stream iter.Seq2[*genai.GenerateContentResponse, error]) (string, error) {
	var answer string
	for chunk, err := range stream {
		if err != nil {
			return answer, err
		}
		for _, part := range chunk.Candidates[0].Content.Parts {
			switch {
			case part.FunctionCall != nil:
				answer += "[" + part.FunctionCall.Name + "]"
			case !part.Thought:
				answer += part.Text
			}
		}
	}
	return answer, nil
}

func TestGeminiSDKGetsWholeAnswers(t *testing.T) {
	t.Parallel()
	const text = "Totals round twice, so cents drift."
	turn := fm.Think("Look first.").Ping().Say("Totals round").Ping().Say(" twice, so cents drift.").Call("write", `{"path":"a.go"}`).Resuming()
	event := func(text, fields string) string {
		return `data: {"candidates":[{"content":{"parts":[{"text":"` + text + `"}]}` + fields + "}]}\r\n\r\n"
	}
	for name, faults := range map[string][]fm.Turn{
		"a refusal":             {fm.Refuse(503)},
		"a reset in reasoning":  {turn.CutAfter("Look", fm.Reset)},
		"a reset in text":       {turn.CutAfter("twice", fm.Reset)},
		"a silent end in text":  {turn.CutAfter("twice", fm.EOF)},
		"an overload in text":   {turn.CutAfter("twice", fm.Overload)},
		"a reset after a call":  {turn.CutAfter("functionCall", fm.Reset)},
		"a comment and a reset": {fm.Raw(event("Totals", "") + ": ping\n\n").Then(fm.Reset)},
		"a reset past a checkpoint": {
			fm.Raw(event("Totals round", `,"continuationToken":"AQ=="`) + event(" lost", "")).Then(fm.Reset),
			fm.Say(" twice, so cents drift.").Call("write", "{}"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			model := fm.Script(append(faults, turn)...)
			client, _ := geminiThrough(t, genai.BackendGeminiAPI, model)
			chat, err := client.Chats.Create(t.Context(), geminiModel, nil, nil)
			if err != nil {
				t.Fatal(err)
			}
			got, err := geminiAnswer(chat.SendMessageStream(t.Context(), genai.Part{Text: "Why?"}))
			if sends := len(model.Requests()); err != nil || got != text+"[write]" || sends != 2 {
				t.Errorf("got %q and %v in %d sends", got, err, sends)
			}

			// The SDK leaves a turn that it finds invalid out of the next request.
			signed := false
			for _, content := range chat.History(true) {
				for _, part := range content.Parts {
					signed = signed || part.FunctionCall != nil && len(part.ThoughtSignature) > 0
				}
			}
			if !signed {
				t.Error("the history lacks the call, or its signature")
			}
		})
	}
}

func TestGeminiSDKOnVertexPaths(t *testing.T) {
	t.Parallel()
	model := fm.Script(fm.Say("It rounds").Then(fm.Reset), fm.Say("It rounds twice.").Resuming())
	client, _ := geminiThrough(t, genai.BackendVertexAI, model)
	got, err := geminiAnswer(client.Models.GenerateContentStream(t.Context(), geminiModel, genai.Text("Why?"), nil))
	if err != nil || got != "It rounds twice." || !strings.Contains(model.Requests()[1].Path, "/publishers/google/") {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestGeminiSDKCallsWithoutStreams(t *testing.T) {
	t.Parallel()
	client, _ := geminiThrough(t, genai.BackendGeminiAPI, fm.Func(func(req fm.Request) fm.Turn {
		if req.Number%2 == 1 {
			return fm.Say("It rounds.").Then(fm.Reset)
		}
		return fm.Say("It rounds.")
	}))
	ctx, prompt := t.Context(), genai.Text("Why?")
	if answer, err := client.Models.GenerateContent(ctx, geminiModel, prompt, nil); err != nil || answer.Text() != "It rounds." {
		t.Errorf("generate: %v, %v", answer, err)
	}
	if count, err := client.Models.CountTokens(ctx, geminiModel, prompt, nil); err != nil || count.TotalTokens == 0 {
		t.Errorf("count: %v, %v", count, err)
	}
	if vectors, err := client.Models.EmbedContent(ctx, "gemini-embedding-001", prompt, nil); err != nil || len(vectors.Embeddings) != 1 {
		t.Errorf("embed: %v, %v", vectors, err)
	}
}

func TestGeminiSDKSeesASpentBudgetAndAddsNoSends(t *testing.T) {
	t.Parallel()
	checkpoint := `data: {"candidates":[{"content":{"parts":[{"text":"It rounds"}]},"continuationToken":"AQ=="}]}` + "\n\n"
	model := fm.Script(fm.Raw(checkpoint), fm.Refuse(503))
	client, sidecar := geminiThrough(t, genai.BackendGeminiAPI, model)
	got, err := geminiAnswer(client.Models.GenerateContentStream(t.Context(), geminiModel, genai.Text("Why?"), nil))
	if failure, _ := errors.AsType[genai.APIError](err); failure.Code != 503 || got != "It rounds" || len(model.Requests()) != 4 {
		t.Errorf("got %q and %v in %d sends", got, err, len(model.Requests()))
	}
	sidecar.WaitLog("reason=budget_exhausted")
	if strings.Contains(sidecar.Log(), geminiKey) {
		t.Error("the log holds the key")
	}
}
