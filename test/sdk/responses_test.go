package sdk_test

import (
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

func TestResponsesSDK(t *testing.T) {
	t.Parallel()
	const text, arguments = "Totals round twice, so cents drift.", `{"path":"a.go","text":"é"}`
	turn := fm.Think("Look first.").Say(text).Call("write", arguments).Resuming()
	unstored := responses.ResponseNewParams{Store: openai.Bool(false)}

	for name, c := range map[string]struct {
		params responses.ResponseNewParams
		first  fm.Turn
		wantID string
	}{
		"a reset in reasoning":         {params: unstored, first: turn.CutAfter(" first", fm.Reset), wantID: "resp_2"},
		"an overload before text":      {params: unstored, first: fm.Fail(fm.Overload), wantID: "resp_2"},
		"an overload in text":          {params: unstored, first: turn.CutAfter(" round", fm.Overload), wantID: "resp_1"},
		"a clean end in text":          {params: unstored, first: turn.CutAfter(" round", fm.EOF), wantID: "resp_1"},
		"a reset in a call":            {params: unstored, first: turn.CutAfter("a.go", fm.Reset), wantID: "resp_1"},
		"a reset in the background":    {params: responses.ResponseNewParams{Background: openai.Bool(true)}, first: turn.CutAfter(" round", fm.Reset), wantID: "resp_1"},
		"a reset in a stored response": {first: turn.CutAfter(" round", fm.Reset), wantID: "resp_1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			model := fm.Script(c.first, turn)
			sidecar := binary.Serve(t, nil, "--upstream", "h2c://"+sidecartest.Upstream(t, model).Address())
			client := openai.NewClient(option.WithBaseURL(sidecar.URL+"/v1"), option.WithAPIKey("dummy"), option.WithMaxRetries(0))
			c.params.Model, c.params.Input.OfString = "gpt-5", openai.String("Why is the invoice wrong?")

			stream := client.Responses.NewStreaming(t.Context(), c.params)
			defer stream.Close()
			var deltas string
			var final responses.Response
			for sequence := int64(0); stream.Next(); sequence++ {
				switch event := stream.Current(); {
				case event.SequenceNumber != sequence:
					t.Fatalf("event %d has the number %d", sequence, event.SequenceNumber)
				case event.Type == "response.output_text.delta":
					deltas += event.Delta
				case event.Type == "response.completed":
					final = event.Response
				}
			}

			if err := stream.Err(); err != nil {
				t.Fatal(err)
			}
			if deltas != text || final.OutputText() != text || final.ID != c.wantID || len(final.Output) != 3 {
				t.Fatalf("the deltas are %q, and the response is %s", deltas, final.RawJSON())
			}
			if call := final.Output[2].AsFunctionCall(); call.Name != "write" || call.Arguments != arguments {
				t.Errorf("the call is %s", call.RawJSON())
			}
			if sends := len(model.Requests()); sends != 2 {
				t.Errorf("%d sends, want 2", sends)
			}
		})
	}
}
